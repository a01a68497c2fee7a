// Conditions that fail the run unless they hold, in standard operators.
//
// ONNX has no assertion. A check reads a table of one entry, at the index 0 if the condition holds and out of bounds
// otherwise. The runtime's error names that node, so the node is named after what went wrong.
#pragma once

#include <string>

#include "ir/graph.h"

namespace cleave {

class Checks {
 public:
  explicit Checks(Graph& graph) : graph_(graph) {}

  Graph& graph() const { return graph_; }
  // Every element of the boolean tensor must be true.
  void require(Value* condition, const std::string& message);
  // Once the graph has its outputs: multiplies the smallest of them by the checks' 1, which keeps them in the graph.
  void attach();

 private:
  Graph& graph_;
  // A float32 1 that depends on all the checks. Null while there are none.
  Value* one_ = nullptr;
};

// Whether it is the node at which a check fails. An ONNX file that cleave wrote keeps no other mark of it.
bool is_check(const Node& node);

}  // namespace cleave
