// Settles a graph's inputs and outputs, from its signature, the user's edits, or else its shape.
#pragma once

#include "formats/common/translation.h"
#include "formats/tensorflow/files.h"
#include "formats/tensorflow/flat_graph.h"

namespace cleave::tensorflow_format {

struct Interface {
  struct Input {
    // A Placeholder or a cut.
    int node;
    std::string name;
    Type type;
    const InputEdit* edit = nullptr;
    bool is_required = false;
  };
  struct Output {
    std::string name;
    Edge edge;
  };

  // In the order in which the model is to take them.
  std::vector<Input> inputs;
  std::vector<Output> outputs;

  Edges output_edges() const;
};

// Puts cut nodes into the graph where an input is not a Placeholder.
Interface settle_interface(FlatGraph& graph, const SavedGraph& saved, const Translation& translation);

bool is_placeholder(std::string_view op);

}  // namespace cleave::tensorflow_format
