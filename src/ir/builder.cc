#include "ir/builder.h"

#include "base/error.h"
#include "ir/copying.h"
#include "ir/model.h"

namespace cleave {
namespace {

NodeSpec spec_like(const Node& node, Values inputs) {
  NodeSpec spec(node.op(), std::move(inputs), node.attributes(), node.output_count());
  for (const Value* output : node.outputs()) {
    if (output->is_omitted()) spec.omitted_outputs.push_back(output->output_index());
    spec.declared.push_back(node.has(kOpaque) ? output->type() : Type{});
  }
  return spec;
}

class Copier {
 public:
  enum Typing : uint8_t { kInferTypes, kKeepTypes };

  explicit Copier(ValueMap& copies, Typing typing = kInferTypes) : copies_(copies), typing_(typing) {}

  Values copy_body(const Graph& source, const Values& arguments, Graph& target, Builder& builder) {
    const Values inputs = source.inputs();
    if (inputs.size() != arguments.size()) fail("a graph with {} inputs is given {}", inputs.size(), arguments.size());
    for (size_t i = 0; i < inputs.size(); ++i) copies_[inputs[i]] = arguments[i];

    for (const Node& node : source) copy_node(node, target, builder);
    return copies_of(source.outputs(), builder);
  }

  void copy_node(const Node& node, Graph& target, Builder& builder) {
    NodeSpec spec = spec_like(node, copies_of(node.inputs(), builder));
    spec.origins = node.origins();
    for (const Subgraph& subgraph : node.subgraphs()) {
      spec.subgraphs.push_back({subgraph.name, std::make_unique<Graph>(target.model(), &target)});
      copy_graph(*subgraph.graph, *spec.subgraphs.back().graph);
    }
    Node& copy = builder.add_node(std::move(spec));
    if (typing_ == kKeepTypes) Graph::copy_types(node, copy);
    for (size_t i = 0; i < node.output_count(); ++i) {
      copy.output(i)->set_label(node.output(i)->label());
      copies_[node.output(i)] = copy.output(i);
    }
  }

  void copy_graph(const Graph& source, Graph& target) {
    target.name = source.name;
    target.doc = source.doc;
    const Values inputs = source.inputs();
    for (size_t i = 0; i < inputs.size(); ++i) target.add_input(source.input_ports()[i], inputs[i]->type());
    GraphBuilder builder(target);
    const Values outputs = copy_body(source, target.inputs(), target, builder);
    for (size_t i = 0; i < outputs.size(); ++i) target.add_output(source.output_ports()[i], outputs[i]);
  }

 private:
  Values copies_of(Values values, Builder& builder) const {
    for (Value*& value : values) {
      if (value == nullptr) continue;
      if (const auto found = copies_.find(value); found != copies_.end()) {
        value = found->second;
      } else if (value->constant() != nullptr) {
        Value* copy = builder.constant(*value->constant());  // The source may belong to another model.
        if (copy->label().empty()) copy->set_label(value->label());
        value = copy;
      }
    }
    return values;
  }

  ValueMap& copies_;
  Typing typing_;
};

}  // namespace

Value* Builder::add(const OpDef& op, Values inputs, Attributes attributes) {
  return add_node({op, std::move(inputs), std::move(attributes)}).output();
}

Node& Builder::add_node(NodeSpec spec) {
  check(spec);
  return place(std::make_unique<Node>(*graph_, std::move(spec)));
}

Node& Builder::add_like(const Node& node, Values inputs) {
  if (!node.subgraphs().empty()) bug("{} has subgraphs", node.describe());
  return add_node(spec_like(node, std::move(inputs)));
}

Values Builder::inline_graph(const Graph& source, const Values& arguments) {
  ValueMap copies;
  return Copier(copies).copy_body(source, arguments, *graph_, *this);
}

void copy_nodes(std::span<const Node* const> nodes, Graph& target, ValueMap& copies) {
  GraphBuilder builder(target);
  for (const Node* node : nodes) Copier(copies).copy_node(*node, target, builder);
}

void clone_graph(const Graph& source, Graph& target) {
  ValueMap copies;
  Copier(copies, Copier::kKeepTypes).copy_graph(source, target);
}

Value* Builder::constant(const Tensor& tensor) { return graph_->model().constant(tensor); }

}  // namespace cleave
