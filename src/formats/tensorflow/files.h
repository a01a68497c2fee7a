// Finds the graph, its checkpoint and its signature, in any of the ways that TensorFlow saves a model.
#pragma once

#include <memory>
#include <optional>

#include "cleave/source.h"
#include "formats/tensorflow/checkpoint.h"
#include "formats/tensorflow/graph_def.h"

namespace cleave::tensorflow_format {

struct SignatureTensor {
  std::string key;
  // As a node's input would name it.
  std::string tensor;
  Type type;
};

struct SavedGraph {
  std::vector<std::string> files;
  std::unique_ptr<GraphDef> graph;
  std::optional<Checkpoint> checkpoint;
  // The node that loads the checkpoint, if the file says.
  std::string restore_node;
  // Sorted by key. Empty if there is no signature.
  std::vector<SignatureTensor> inputs;
  std::vector<SignatureTensor> outputs;
};

SavedGraph load_graph(const std::string& path, const SourceOptions& options);

}  // namespace cleave::tensorflow_format
