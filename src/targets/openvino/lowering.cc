#include "targets/openvino/lowering.h"

#include <algorithm>
#include <set>

#include "formats/openvino/openvino.h"
#include "formats/openvino/types.h"
#include "passes/opaque_nodes.h"
#include "targets/openvino/exact_arithmetic.h"
#include "targets/openvino/layers.h"

namespace cleave::openvino_format {
namespace {

const Lower* lowering_of(const OpDef& op) {
  static const Lowerings table = [] {
    Lowerings all;
    for (const auto add : {add_math_lowerings, add_shape_lowerings, add_image_lowerings, add_transformer_lowerings,
                           add_recurrent_lowerings, add_quantiser_lowerings}) {
      add(all);
    }
    return all;
  }();
  return op.has(kOpaque) || op.domain == kCleaveDomain ? nullptr : table.find(op.name);
}

// What a lowering adds around constants needs no layer.
Value* folded(Lowering& lowering) {
  const Node& node = lowering.node;
  const Type& type = lowering.result_type();
  const auto shape = type.shape && node.output_count() == 1 ? to_ints(*type.shape) : std::nullopt;
  if (!shape) return nullptr;
  // Some of the CPU plugin's layers crash when they have nothing to compute.
  if (contains(*shape, 0)) return lowering.constant({type.dtype, *shape, Bytes()});
  if (const auto elements = type.contents ? to_ints(*type.contents) : std::nullopt) {
    return lowering.constant(Tensor::of_ints(type.dtype, *shape, *elements));
  }
  const Tensor* source = node.has(kReshapes) ? node.input(0)->constant() : nullptr;
  return source != nullptr && source->count() == product(*shape) ? lowering.constant(source->reshaped(*shape))
                                                                 : nullptr;
}

Values results_of(Lowering& lowering) {
  const Node& node = lowering.node;
  for (const Values& values : {node.inputs(), node.outputs()}) {
    for (const Value* value : values) {
      if (value != nullptr && !value->type().container.empty()) fail("OpenVINO has no sequences or optional values");
      if (value != nullptr) element_type_name(value->dtype());
    }
  }
  if (Value* constant = folded(lowering)) return {constant};
  if (const Lower* lower = lowering_of(node.op())) return (*lower)(lowering);
  Values plainer = node.op().decompose != nullptr ? node.op().decompose(node, lowering) : Values{};
  if (plainer.empty()) fail("it cannot be written as OpenVINO IR");
  return plainer;
}

void replace(Node& node, const Values& results) {
  for (Value* output : node.outputs()) {
    if (output->uses().empty()) continue;
    Value& result = *results.at(output->output_index());
    if (result.producer() != nullptr && std::ranges::count(node.inputs(), &result) == 0)
      result.set_label(output->label());
    Graph::replace_uses(*output, result);
  }
  node.graph().erase(node);
}

// A marked stand-in, so that all that is missing can be reported at once.
Values stand_in(Lowering& lowering, const std::string& reason) {
  const Node& node = lowering.node;
  NodeSpec spec(opaque_op(node.op().domain, node.op().name), node.inputs(), {}, node.output_count());
  for (const Value* output : node.outputs()) spec.declared.push_back(output->type());
  Node& marked = lowering.add_node(std::move(spec));
  mark_unsupported(marked, reason);
  return marked.outputs();
}

Values lower(Node& node) {
  Lowering lowering(node);
  try {
    const Values results = results_of(lowering);
    for (size_t i = results.size(); i < node.output_count(); ++i) {
      if (!node.output(i)->uses().empty()) fail("OpenVINO cannot give its output {}", i);
    }
    return results;
  } catch (const Error& error) {
    return stand_in(lowering, error.what());
  }
}

// Inside a pass the condition is true. OpenVINO joins stacked outputs along an axis that they already have.
void adapt_loop_body(const Node& loop) {
  Graph& body = *loop.subgraphs().front().graph;
  Emitter emitter(body, loop.origins().empty() ? std::make_shared<Origin>() : loop.origins().front());
  Graph::replace_uses(*body.inputs()[1], *emitter.scalar(DType::kBool, 1));
  // OpenVINO's counter is a scalar, where older exporters declare a vector.
  if (Value& counter = *body.inputs()[0]; counter.has_rank(1) && !counter.uses().empty()) {
    Graph::set_type(counter, {DType::kI64, Shape{}});
    Value* vector =
        Emitter(body.first() != nullptr ? *body.first() : body.return_node(), emitter.origin()).reshape(&counter, {1});
    Graph::replace_uses(counter, *vector);
    Graph::set_input(*vector->producer(), 0, &counter);
  }
  for (size_t i = body.inputs().size() - 1; i < body.outputs().size(); ++i) {
    Graph::set_input(body.return_node(), i, emitter.unsqueeze(body.outputs()[i], {0}));
  }
}

void lower_graph(Graph& graph) {
  const Node* last_finished = nullptr;
  while (Node* node = last_finished != nullptr ? last_finished->next() : graph.first()) {
    if (node->is(op::If) || node->is(op::Loop)) {
      if (node->is(op::Loop)) adapt_loop_body(*node);
      for (const Subgraph& subgraph : node->subgraphs()) lower_graph(*subgraph.graph);
    } else if (!node->has(kOpaque)) {
      replace(*node, lower(*node));
      continue;
    }
    last_finished = node;
  }
}

// The IR has no inputs with defaults.
void freeze_defaults(Graph& graph) {
  for (size_t i = graph.inputs().size(); i-- > 0;) {
    const std::optional<Tensor>& fallback = graph.input_ports()[i].default_value;
    if (!fallback) continue;
    Graph::replace_uses(*graph.inputs()[i], *graph.model().constant(*fallback));
    graph.remove_input(i);
  }
}

// A name belongs to a tensor, so each output needs a tensor of its own. The copy must be one that OpenVINO keeps: its
// CPU plugin loses an input that is also an output.
void separate_outputs(Graph& graph) {
  std::set<const Value*> taken;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Value* output = graph.outputs()[i];
    const bool is_input = output->producer() == nullptr && output->constant() == nullptr;
    if (is_input ? output->label() == graph.output_ports()[i].name
                 : output->constant() == nullptr && taken.insert(output).second)
      continue;
    NodeSpec copy(opaque_op("opset1", output->dtype() == DType::kBool ? "LogicalOr" : "Maximum"), {output, output},
                  Settings{{"auto_broadcast", "numpy"}});
    if (output->constant() != nullptr) {
      copy.op = &opaque_op("opset1", "Convert");
      copy.inputs = {output};
      copy.attributes = Settings{{"destination_type", element_type_name(output->dtype())}};
    }
    copy.declared = {output->type()};
    Graph::set_input(graph.return_node(), i, GraphBuilder(graph).add_node(std::move(copy)).output());
  }
}

}  // namespace

Lowering::Lowering(Node& source)
    : Emitter(source, source.origins().empty() ? std::make_shared<Origin>(Origin{source.output()->label()})
                                               : source.origins().front()),
      node(source),
      attributes(source.attributes()) {}

Value* Lowering::layer(Layer kind, Values inputs, Settings settings) {
  return layer_giving({result_type()}, kind, std::move(inputs), std::move(settings)).front();
}

Values Lowering::layer_giving(const Types& types, Layer kind, Values inputs, Settings settings) {
  if (std::ranges::count(inputs, nullptr) > 0) fail("an input is missing");
  NodeSpec spec(opaque_op(format("opset{}", kind.opset), kind.type), std::move(inputs), std::move(settings),
                types.size());
  const Values outputs = add_node(std::move(spec)).outputs();
  // With their contents, which later lowerings may ask for.
  for (size_t i = 0; i < types.size(); ++i) Graph::set_type(*outputs[i], types[i]);
  return outputs;
}

static void lower_to_layers(Model& model) {
  freeze_defaults(model.graph());
  for (const Value* input : model.graph().inputs()) {
    if (!input->type().container.empty())
      fail("the input \"{}\" is not a tensor, and OpenVINO has only those", input->label());
  }
  for_each_node(model.graph(), [](Node& node) {
    if (node.has(kOpaque) && node.op().domain != kExtensionDomain) mark_unsupported(node, "");
  });
  make_arithmetic_exact(model.graph());
  lower_graph(model.graph());
  separate_outputs(model.graph());
  model.graph().remove_dead_nodes();
  refuse_unsupported_nodes(model.graph());
}

}  // namespace cleave::openvino_format

cleave::Stage cleave::openvino::layers_stage(const StageContext& /*context*/) {
  return {"layers", {{.action = openvino_format::lower_to_layers}}};
}
