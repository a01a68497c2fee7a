#include "targets/openvino/layers.h"

#include <set>

#include "formats/common/read_result.h"
#include "formats/openvino/types.h"
#include "ops/foreign.h"
#include "passes/opaque_nodes.h"
#include "targets/common/stages.h"
#include "targets/openvino/exact_arithmetic.h"
#include "targets/openvino/lowering.h"
#include "targets/openvino/rules.h"

namespace cleave::openvino {
namespace {

// The IR has no inputs with defaults.
void freeze_defaults(Graph& graph) {
  for (size_t i = graph.inputs().size(); i-- > 0;) {
    const std::optional<Tensor>& fallback = graph.input_ports()[i].default_value;
    if (!fallback) continue;
    Graph::replace_uses(*graph.inputs()[i], *graph.model().constant(*fallback));
    graph.remove_input(i);
  }
}

void prepare(Model& model) {
  freeze_defaults(model.graph());
  for (const Value* input : model.graph().inputs()) {
    if (!input->type().container.empty())
      fail("the input \"{}\" is not a tensor, and OpenVINO has only those", input->label());
  }
  // From here on, an opaque node without this mark is a layer, or a MatMulNBits that is yet to become some.
  for_each_node(model.graph(), [](Node& node) {
    if (node.has(kOpaque) && node.op().domain != kExtensionDomain && !node.is(matmul_nbits()))
      mark_unsupported(node, "");
  });
}

// Replaces each node that is not a layer by a marked stand-in, so that all that is missing is reported at once.
void refuse_what_is_left(Graph& graph) {
  std::vector<Node*> left;
  for_each_node(graph, [&](Node& node) {
    if (node.is(matmul_nbits()) || (!node.has(kOpaque) && !node.is(op::If) && !node.is(op::Loop)))
      left.push_back(&node);
  });
  for (Node* node : left) {
    NodeSpec spec(opaque_op(node->op().domain, node->op().name), {}, {}, 1);
    spec.origins = node->origins();
    Node& stand_in = GraphBuilder(*node).add_node(std::move(spec));
    stand_in.output()->set_label(node->output()->label());
    mark_unsupported(stand_in, why_no_layer(*node));
  }
  refuse_unsupported_nodes(graph);
}

Value* add_layer(Node& before, Layer kind, Values inputs, Settings settings, Type type) {
  NodeSpec spec(layer_op(kind), std::move(inputs), std::move(settings));
  spec.declared = {std::move(type)};
  return GraphBuilder(before).add_node(std::move(spec)).output();
}

Value* with_leading_axis(Value* x, Node& before) {
  Model& model = before.graph().model();
  Type type{x->dtype(), x->type().shape};
  if (type.shape) type.shape->insert(type.shape->begin(), 1);
  if (const Tensor* known = x->constant()) return model.constant(known->reshaped(to_ints(*type.shape).value()));
  return add_layer(before, {"Unsqueeze"}, {x, model.constant(Tensor::list(Ints{0}))}, {}, type);
}

// This leaves a body that ONNX's Loop would not have, so no rule may see the Loop afterwards.
void adapt_loop_body(Graph& body) {
  // Inside a pass the condition is true.
  Graph::replace_uses(*body.inputs()[1], *body.model().constant(Tensor::scalar(DType::kBool, 1)));
  // OpenVINO's counter is a scalar, where older exporters declare a vector.
  if (Value& counter = *body.inputs()[0]; counter.has_rank(1) && !counter.uses().empty()) {
    Graph::set_type(counter, {DType::kI64, Shape{}});
    Value* vector = with_leading_axis(&counter, body.first() != nullptr ? *body.first() : body.return_node());
    Graph::replace_uses(counter, *vector);
    Graph::set_input(*vector->producer(), 0, &counter);
  }
  // OpenVINO joins stacked outputs along an axis that they already have.
  for (size_t i = body.inputs().size() - 1; i < body.outputs().size(); ++i)
    Graph::set_input(body.return_node(), i, with_leading_axis(body.outputs()[i], body.return_node()));
}

// The copy must be one that OpenVINO keeps: its CPU plugin loses an input that is also an output.
Value* copy_of_output(Value* output, Graph& graph) {
  if (output->constant() != nullptr) {
    const Settings settings{{"destination_type", openvino_format::element_type_name(output->dtype())}};
    return add_layer(graph.return_node(), {"Convert"}, {output}, settings, output->type());
  }
  return add_layer(graph.return_node(), {output->dtype() == DType::kBool ? "LogicalOr" : "Maximum"}, {output, output},
                   {{"auto_broadcast", "numpy"}}, output->type());
}

// A name belongs to a tensor, so each output needs a tensor of its own.
void separate_outputs(Graph& graph) {
  std::set<const Value*> taken;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Value* output = graph.outputs()[i];
    const bool is_input = output->producer() == nullptr && output->constant() == nullptr;
    const bool is_own = is_input ? output->label() == graph.output_ports()[i].name
                                 : output->constant() == nullptr && taken.insert(output).second;
    if (!is_own) Graph::set_input(graph.return_node(), i, copy_of_output(output, graph));
  }
}

void finish(Model& model) {
  Graph& graph = model.graph();
  graph.remove_dead_nodes();
  refuse_what_is_left(graph);
  for_each_node(graph, [](const Node& node) {
    if (node.is(op::Loop)) adapt_loop_body(*node.subgraphs().front().graph);
  });
  separate_outputs(graph);
}

}  // namespace

Stage layers_stage(const StageContext& /*context*/) {
  const Steps mapping{{.legality = Legality::kForced, .required = {scan_rule()}},
                      {.rules = fused_layer_rules(), .legality = Legality::kForced, .required = plain_layer_rules()}};
  return {"layers",
          in_sequence({{Step{.action = prepare}}, exact_arithmetic_steps(), mapping, {Step{.action = finish}}})};
}

}  // namespace cleave::openvino
