#include "ops/function_body.h"

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "ir/builder.h"
#include "ops/ops.h"

namespace cleave {
namespace {

void add_outputs(Graph& graph, const Node& node) {
  for (Value* output : node.outputs()) {
    if (!output->is_omitted()) graph.add_output({format("y{}", output->output_index())}, output);
  }
}

void decompose_unwritable_nodes(Model& model) {
  for (Node* node = model.graph().first(); node != nullptr;) {
    const bool is_standard = node->op().domain != kCleaveDomain;
    if (is_standard && (node->has(kOpaque) || model.schemas->why_unwritable(*node, model.opset).empty())) {
      node = node->next();
      continue;
    }
    GraphBuilder builder(*node);
    const Values results = node->op().decompose != nullptr ? node->op().decompose(*node, builder) : Values{};
    if (results.empty()) throw_decline("{} cannot be written at opset {}", node->op().name, model.opset);
    for (size_t i = 0; i < results.size() && i < node->output_count(); ++i) {
      Graph::replace_uses(*node->output(i), *results[i]);
    }
    model.graph().erase(*node);
    node = model.graph().first();  // The new nodes may need it too, and a body is short.
  }
  model.graph().remove_dead_nodes();
}

// ONNX Runtime orders nodes from the outputs back, and of a node's operands it computes the last defined first. If that
// were the unpacked weights, all layers would unpack theirs before the first one ran. So the data is defined once more.
void unpack_weights_late(Graph& body, const Node& call) {
  std::unordered_set<const Value*> data;
  std::unordered_set<const Value*> weights;
  const Values formals = body.inputs();
  for (size_t i = 0; i < formals.size(); ++i) {
    if (call.input(i) == nullptr) continue;
    const Tensor* constant = call.input(i)->constant();
    if (constant == nullptr) data.insert(formals[i]);
    if (constant != nullptr && !constant->is_small()) weights.insert(formals[i]);
  }
  const auto is_data = [&](const Value* value) { return data.contains(value); };
  const auto is_weights = [&](const Value* value) { return weights.contains(value); };
  const auto is_unpacked = [&](const Value* value) { return is_weights(value) && value->producer() != nullptr; };
  for (Node& node : body) {
    const Values operands = node.inputs();
    const bool reads_data = std::ranges::any_of(operands, is_data);
    if (!reads_data && std::ranges::none_of(operands, is_weights)) continue;
    for (const Value* output : node.outputs()) (reads_data ? data : weights).insert(output);
    if (std::ranges::none_of(operands, is_unpacked)) continue;
    for (size_t i = 0; i < operands.size(); ++i) {
      if (is_data(operands[i])) Graph::set_input(node, i, GraphBuilder(node).add(op::Identity, {operands[i]}));
    }
  }
}

}  // namespace

std::unique_ptr<Model> function_body(const Node& node) {
  const Model& source = node.graph().model();
  auto body = std::make_unique<Model>(source.opset, source.schemas);
  Graph& graph = body->graph();
  Values inputs;
  for (const Value* input : node.inputs()) {
    const Type type = input != nullptr ? Type{input->dtype(), input->type().shape} : Type{DType::kF32};
    Value* formal = graph.add_input({format("x{}", inputs.size())}, type);
    inputs.push_back(input != nullptr ? formal : nullptr);
  }
  add_outputs(graph, GraphBuilder(graph).add_like(node, inputs));
  decompose_unwritable_nodes(*body);
  unpack_weights_late(graph, node);
  return body;
}

std::unique_ptr<Model> one_node_model(const Node& node, int opset) {
  auto model = std::make_unique<Model>(opset, node.graph().model().schemas);
  Graph& graph = model->graph();
  Values inputs;
  for (const Value* input : node.inputs()) {
    inputs.push_back(input != nullptr ? graph.add_input({format("x{}", inputs.size())}, {input->dtype()}) : nullptr);
  }
  const Node& copy = GraphBuilder(graph).add_like(node, inputs);
  for (size_t i = 0; i < node.output_count(); ++i) Graph::set_type(*copy.output(i), {node.output(i)->dtype()});
  add_outputs(graph, copy);
  return model;
}

}  // namespace cleave
