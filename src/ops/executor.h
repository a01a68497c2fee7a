// Evaluates single nodes, so that folding needs no runtime of its own. runtime/ implements this.
#pragma once

#include <functional>
#include <span>

#include "ir/node.h"

namespace cleave {

class Executor {
 public:
  // Takes one tensor for each input that the node has, and returns one for each output that it does not omit.
  // Throws Decline if the runtime refuses. It stays valid after the node is gone.
  using Kernel = std::function<std::vector<Tensor>(std::span<const Tensor> inputs)>;

  virtual ~Executor() = default;
  // For a node without subgraphs whose inputs have known element types. Throws Decline if there is no kernel for it.
  virtual Kernel prepare(const Node& node) = 0;
};

}  // namespace cleave
