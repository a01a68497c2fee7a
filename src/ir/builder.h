// Makes nodes and constants. Readers, decompositions and rules all build through this.
#pragma once

#include <memory>

#include "ir/graph.h"

namespace cleave {

class Builder {
 public:
  explicit Builder(Graph& graph) : graph_(&graph) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  virtual ~Builder() = default;

  // Returns the node's one output.
  Value* add(const OpDef& op, Values inputs, Attributes attributes = {});
  Node& add_node(NodeSpec spec);
  // The same operator, attributes and outputs on other inputs. For nodes without subgraphs.
  Node& add_like(const Node& node, Values inputs);
  // Copies a graph's nodes here, with `arguments` for its inputs, and returns what stands for its outputs.
  Values inline_graph(const Graph& source, const Values& arguments);

  virtual Value* constant(const Tensor& tensor);
  // A rank-1 constant of int64.
  Value* ints(const Ints& values) { return constant(Tensor::list(values)); }
  Value* scalar(DType type, double value) { return constant(Tensor::scalar(type, value)); }

  Graph& graph() const { return *graph_; }

 private:
  virtual void check(const NodeSpec& /*spec*/) const {}
  virtual Node& place(std::unique_ptr<Node> node) = 0;

  Graph* graph_;
};

// Puts nodes straight into a graph: at its end, or before a given node.
class GraphBuilder final : public Builder {
 public:
  explicit GraphBuilder(Graph& graph) : Builder(graph), before_(&graph.return_node()) {}
  explicit GraphBuilder(Node& before) : Builder(before.graph()), before_(&before) {}

 private:
  Node& place(std::unique_ptr<Node> node) override { return graph().insert(std::move(node), *before_); }

  Node* before_;
};

}  // namespace cleave
