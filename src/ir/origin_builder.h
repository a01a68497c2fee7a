// A builder for translating one source node: all that it adds remembers that node.
#pragma once

#include "ir/builder.h"

namespace cleave {

class OriginBuilder final : public Builder {
 public:
  // Give a graph's return node to add at its end.
  OriginBuilder(Node& before, Origins origins)
      : Builder(before.graph()), before_(before), origins_(std::move(origins)) {}

 private:
  Node& place(std::unique_ptr<Node> node) override {
    Graph::set_origins(*node, origins_);
    return graph().insert(std::move(node), before_);
  }

  Node& before_;
  Origins origins_;
};

}  // namespace cleave
