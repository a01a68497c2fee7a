#include "passes/edits.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "ir/builder.h"
#include "ops/group_query_attention.h"
#include "ops/ops.h"
#include "passes/edit_syntax.h"
#include "passes/last_logits.h"
#include "passes/layouts.h"
#include "passes/preprocessing.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// A tensor by its name, or else a node's first output by the node's.
Value& find_value(const Graph& graph, const std::string& name) {
  std::vector<std::pair<std::string, Value*>> named;
  for (Value* input : graph.inputs()) named.emplace_back(input->label(), input);
  for (size_t i = 0; i < graph.outputs().size(); ++i)
    named.emplace_back(graph.output_ports()[i].name, graph.outputs()[i]);
  for (const Node& node : graph) {
    for (Value* output : node.outputs()) named.emplace_back(output->label(), output);
  }
  for (const Node& node : graph) named.emplace_back(node.name(), node.output());

  std::vector<std::string> names;
  for (const auto& [candidate, value] : named) {
    if (candidate == name && value->constant() == nullptr && !value->is_omitted()) return *value;
    if (candidate != name) names.push_back(candidate);
  }
  fail("the model has no input or computed tensor \"{}\"{}", name, suggest(name, names));
}

size_t index_of_input(const Graph& graph, const Value& input) {
  const Values inputs = graph.inputs();
  return std::ranges::find(inputs, &input) - inputs.begin();
}

void retype_input(Graph& graph, Value& input, const Type& type) {
  Port& port = graph.input_port(index_of_input(graph, input));
  if (port.default_value && contradicts(type, Type::of(*port.default_value))) port.default_value.reset();
  port.declaration.clear();
  Graph::set_type(input, type);
}

void choose_outputs(Graph& graph, const std::vector<std::string>& lists) {
  std::vector<std::pair<Port, Value*>> outputs;
  for (const std::string& list : lists) {
    for (const std::string& name : parse_names(list)) {
      const auto old = std::ranges::find(graph.output_ports(), name, &Port::name);
      outputs.emplace_back(old != graph.output_ports().end() ? *old : Port{name}, &find_value(graph, name));
    }
  }
  if (outputs.empty()) return;
  graph.clear_outputs();
  for (const auto& [port, value] : outputs) graph.add_output(port, value);
}

// For PORT:NODE, gives that one input of the node a value of its own, under that name.
void separate_input_port(Graph& graph, const std::string& name) {
  const auto port = parse_input_port(name);
  for (Node& node : graph) {
    if (!port || node.name() != port->node) continue;
    if (node.input(port->index) == nullptr) fail("{} has no input {}", node.describe(), port->index);
    Value* copy = GraphBuilder(node).add(op::Identity, {node.input(port->index)});
    copy->set_label(name);
    Graph::set_input(node, port->index, copy);
    return;
  }
}

// Returns the input that the edit is about, or null if it is frozen.
Value* shape_freeze_or_cut(Graph& graph, const InputEdit& edit) {
  separate_input_port(graph, edit.name);
  Value& value = find_value(graph, edit.name);
  const bool is_input = value.producer() == nullptr;
  Type type{.dtype = value.dtype(),
            .shape = edit.shape ? edit.shape : value.type().shape,
            .container = value.type().container};
  if (type.dtype == DType::kUnknown) type.dtype = edit.dtype.value_or(DType::kUnknown);
  if (edit.shape && value.has_shape() && !value.has_rank(std::ssize(*edit.shape))) {
    fail("\"{}\" is {}, so it cannot have the shape {}", edit.name, value.type(), to_string(*edit.shape));
  }

  if (edit.value) {
    Graph::replace_uses(value, *graph.model().constant(frozen_value(edit, type)));
    if (is_input) graph.remove_input(index_of_input(graph, value));
    return nullptr;
  }
  if (is_input) {
    if (edit.shape) retype_input(graph, value, type);
    return &value;
  }
  if (type.dtype == DType::kUnknown || !type.shape) {
    fail("the type of \"{}\" is not known; give it, as in {}[1,3,?,?]{{f32}}", edit.name, edit.name);
  }
  // The file can state a size only as a number or a name.
  for (Dim& size : *type.shape) size = size.is_constant() || size.is_symbol() ? size : Dim::unknown();
  Value* input = graph.add_input({edit.name}, type);
  Graph::replace_uses(value, *input);
  return input;
}

void fix_dimensions(Graph& graph, const std::map<std::string, int64_t>& dims) {
  std::vector<std::string> names;
  for (Value* input : graph.inputs()) {
    Type type = input->type();
    if (!type.shape) continue;
    for (Dim& size : *type.shape) {
      if (!size.is_symbol() || size.has_unknown_since(0)) continue;
      const auto fixed = dims.find(names.emplace_back(format_as(size)));
      if (fixed != dims.end()) size = fixed->second;
    }
    if (type != input->type()) retype_input(graph, *input, type);
  }
  for (const auto& [name, size] : dims) {
    if (size < 0) fail_usage("the size of \"{}\" is negative", name);
    if (std::ranges::count(names, name) == 0) fail("no input has a dimension \"{}\"{}", name, suggest(name, names));
  }
}

void fix_batch(Graph& graph, const Edits& edits) {
  if (*edits.batch < 1) fail_usage("the batch is {}", *edits.batch);
  for (Value* input : graph.inputs()) {
    if (input->has_rank(0) || graph.input_ports()[index_of_input(graph, *input)].default_value) continue;
    if (!input->has_shape())
      fail("the rank of \"{}\" is not known, so give its whole shape with --input", input->label());
    Shape shape = input->shape();
    const auto axis = declared_axis(edits, *input, "n");
    Dim& size = shape[axis.value_or(0)];
    if (!axis && size.is_constant() && size != 1 && size != *edits.batch) {
      fail("\"{}\" is {}, whose first axis is no open batch; say which is with --layout", input->label(),
           input->type());
    }
    size = *edits.batch;
    retype_input(graph, *input, {input->dtype(), shape});
  }
}

// The caller feeds the new type, and the model casts it to the one that it computes in.
void change_input_type(Graph& graph, Value& input, DType dtype) {
  const DType inner = input.dtype();
  if (inner == dtype) return;
  if (!is_numeric(inner))
    fail("\"{}\" is of type {}, which cannot be cast from {}", input.label(), input.type(), dtype);
  retype_input(graph, input, {dtype, input.type().shape});
  insert_after_input(input, [&](Builder& builder) { return builder.add(op::Cast, {&input}, {{attr::kTo, inner}}); });
}

void round_output_to_fp16(Graph& graph, size_t index) {
  Value* output = graph.outputs()[index];
  if (output->dtype() != DType::kF32) return;
  Graph::set_input(graph.return_node(), index, GraphBuilder(graph).add(op::Cast, {output}, {{attr::kTo, DType::kF16}}));
  graph.output_port(index).declaration.clear();
}

void use_fp16_caches(Graph& graph) {
  Values pasts;
  Values presents;
  for (const Node& node : graph) {
    if (!node.is(gqa::op()) || node.output_count() < 3) continue;
    pasts.insert(pasts.end(), {node.input(gqa::kPastKey), node.input(gqa::kPastValue)});
    presents.insert(presents.end(), {node.output(1), node.output(2)});
  }
  bool has_caches = false;
  for (Value* input : graph.inputs()) {
    if (std::ranges::count(pasts, input) == 0) continue;
    has_caches = true;
    if (input->dtype() == DType::kF32) change_input_type(graph, *input, DType::kF16);
  }
  if (!has_caches) fail("--fp16-cache needs a decoder whose caches are inputs of GroupQueryAttention");
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (std::ranges::count(presents, graph.outputs()[i]) > 0) round_output_to_fp16(graph, i);
  }
}

void use_fp16_at_the_edges(Graph& graph) {
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    Value& input = *graph.inputs()[i];
    if (input.dtype() == DType::kF32 && !graph.input_ports()[i].default_value)
      change_input_type(graph, input, DType::kF16);
  }
  for (size_t i = 0; i < graph.outputs().size(); ++i) round_output_to_fp16(graph, i);
}

}  // namespace

Tensor frozen_value(const InputEdit& edit, const Type& type) {
  if (edit.dtype && edit.dtype != type.dtype) fail("\"{}\" is of type {}, not {}", edit.name, type.dtype, *edit.dtype);
  if (!is_numeric(type.dtype)) fail("\"{}\" is of type {}, which cannot be frozen", edit.name, type);
  const Tensor elements = parse_elements(edit.value.value(), type.dtype);
  std::optional<Ints> shape = type.shape ? to_ints(*type.shape) : std::nullopt;
  if (!type.shape) shape = edit.value_is_list ? elements.shape() : Ints{};
  if (!shape && type.shape->size() == 1) shape = elements.shape();
  if (!shape) fail("\"{}\" is {}; give its shape, as in {}[1,2]->...", edit.name, type, edit.name);
  if (elements.count() == 1) return broadcast_to(elements.reshaped({}), *shape);
  if (elements.count() != product(*shape))
    fail("\"{}\" is {}, but is given {} values", edit.name, type, elements.count());
  return elements.reshaped(*shape);
}

void apply_edits(Model& model, const Edits& edits) {
  if (edits == Edits{}) return;
  Graph& graph = model.graph();
  std::set<std::string> were_read;
  for (const Value* input : graph.inputs()) {
    if (!input->uses().empty()) were_read.insert(input->label());
  }

  choose_outputs(graph, edits.outputs);
  std::vector<std::pair<Value*, std::optional<DType>>> named_inputs;
  std::set<std::string> named;
  for (const std::string& list : edits.inputs) {
    for (const InputEdit& edit : parse_input_edits(list)) {
      if (!named.insert(edit.name).second) fail_usage("--input names \"{}\" twice", edit.name);
      if (Value* input = shape_freeze_or_cut(graph, edit)) named_inputs.emplace_back(input, edit.dtype);
    }
  }
  fix_dimensions(graph, edits.dims);
  if (edits.batch) fix_batch(graph, edits);
  graph.remove_dead_nodes();
  for (size_t i = graph.inputs().size(); i-- > 0;) {
    const Value& input = *graph.inputs()[i];
    const bool was_cut_off =
        input.uses().empty() && were_read.contains(input.label()) && !named.contains(input.label());
    if (was_cut_off) graph.remove_input(i);
  }

  add_preprocessing(graph, edits);
  for (const auto& [input, dtype] : named_inputs) change_input_type(graph, *input, dtype.value_or(input->dtype()));
  change_layouts(graph, edits);
  if (edits.last_logits) keep_last_logits(graph);
  if (edits.fp16_cache) use_fp16_caches(graph);
  if (edits.fp16_io) use_fp16_at_the_edges(graph);
  graph.remove_dead_nodes();
  try {
    graph.infer_afresh();
  } catch (const Error& error) {
    fail("the model does not work with the edited inputs: {}", error.what());
  }
  // What the source declared of an output may no longer hold.
  if (edits.inputs.empty() && edits.dims.empty() && !edits.batch) return;
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (graph.outputs()[i]->has_shape()) graph.output_port(i).declaration.clear();
  }
}

}  // namespace cleave
