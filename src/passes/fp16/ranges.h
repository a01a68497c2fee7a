// Measures how large each float32 tensor of a graph gets.
#pragma once

#include <functional>
#include <map>
#include <unordered_map>

#include "ir/graph.h"
#include "ops/executor.h"

namespace cleave {

// Elements at or below this are what attention masks are made of.
inline constexpr float kMaskedBelow = -32768;

// Of the finite elements.
struct Magnitudes {
  float largest = 0;
  float largest_unmasked = 0;

  void include(const Magnitudes& other);
};

Magnitudes magnitudes_of(const Tensor& floats);

// Sees the operands of each node that has run, and may change its results. `layer` is the node itself, or the fused
// operator in whose body it lies.
using NodeProbe = std::function<void(const Node& layer, const Node& node, const std::vector<Tensor>& operands,
                                     std::vector<Tensor>& results)>;

// Runs a graph one node at a time, so that it sees every tensor and holds only those that are still needed.
class RangeMeter {
 public:
  RangeMeter(const Graph& graph, Executor& executor) : graph_(graph), executor_(executor) {}

  // Returns the outputs; an empty list for one that depends on a node that cannot run alone. Throws Error, and records
  // nothing, if the model refuses these inputs.
  std::vector<std::vector<Tensor>> run(const std::map<std::string, Tensor>& inputs, const NodeProbe& probe = nullptr);

  // Null if no run has computed it.
  const Magnitudes* of(const Value& value) const;
  // Of the tensors inside a fused operator. Null for others.
  const Magnitudes* inside(const Node& node) const;

 private:
  class Run;

  const Graph& graph_;
  Executor& executor_;
  std::unordered_map<const Value*, Magnitudes> values_;
  std::unordered_map<const Node*, Magnitudes> insides_;
};

}  // namespace cleave
