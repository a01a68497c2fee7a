// Tells which entry of a checkpoint holds each variable.
#pragma once

#include "formats/tensorflow/files.h"
#include "formats/tensorflow/flat_graph.h"

namespace cleave::tensorflow_format {

bool is_variable(std::string_view op);
// Two nodes with one shared name are one variable.
std::string identity_of(const Operation& variable);

// Keys need not be node names, so they are taken from the graph's own code for restoring, where it has that.
class Variables {
 public:
  Variables(const SavedGraph& saved, const FlatGraph& graph);

  // Throws Error if there is no checkpoint, or it lacks this variable.
  Tensor value_of(const Operation& variable) const;

 private:
  struct Stored {
    std::string key;
    std::string part;
  };

  void note_assignment(const FlatGraph& graph, const Operation& assignment);

  const SavedGraph& saved_;
  std::map<std::string, Stored> stored_;
};

}  // namespace cleave::tensorflow_format
