// A builder for translating one source node. Each node that it adds remembers that node, and is named after it.
#pragma once

#include "base/error.h"
#include "ops/expr/tensors.h"

namespace cleave {

// Appends to a graph, or inserts before a node.
class Emitter : public Builder {
 public:
  Emitter(Graph& graph, std::shared_ptr<const Origin> origin) : Emitter(graph.return_node(), std::move(origin)) {}
  Emitter(Node& before, std::shared_ptr<const Origin> origin)
      : Builder(before.graph()), before_(before), origin_(std::move(origin)) {}

  const std::shared_ptr<const Origin>& origin() const { return origin_; }

 private:
  Node& place(std::unique_ptr<Node> node) override;

  Node& before_;
  std::shared_ptr<const Origin> origin_;
};

}  // namespace cleave
