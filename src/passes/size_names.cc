#include "passes/size_names.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/branches.h"
#include "analysis/view.h"
#include "base/strings.h"
#include "ir/origin_builder.h"
#include "ops/ops.h"

namespace cleave {
namespace {

struct Place {
  Value* input;
  int64_t axis;
};
using Places = std::vector<Place>;

// The names that occur more than once, with their places in the order of the inputs.
std::map<std::string, Places> shared_names(const Graph& graph) {
  std::map<std::string, Places> names;
  for (Value* input : graph.inputs()) {
    for (int64_t axis = 0; input->has_shape() && axis < input->rank(); ++axis) {
      const Dim size = input->dim(axis);
      if (size.is_symbol() && !size.has_unknown_since(0)) names[format_as(size)].push_back({input, axis});
    }
  }
  std::erase_if(names, [](const auto& entry) { return entry.second.size() == 1; });
  return names;
}

// Whether an exporter gave one name to sizes that may differ. Only a square mask has reason to repeat a name: on its
// last two axes, for a length that another input has once.
bool is_placeholder(const Places& places) {
  size_t repeats = 0;
  for (size_t i = 1; i < places.size(); ++i) {
    if (places[i].input != places[i - 1].input) continue;
    if (places[i - 1].axis != places[i].input->rank() - 2) return true;
    ++repeats;
  }
  return 2 * repeats == places.size();
}

// What the source stated of a value that inference knows nothing about still holds, but for its sizes' names.
void infer_again(Graph& graph) {
  std::unordered_map<const Value*, Shape> before;
  for_each_node(graph, [&](const Node& node) {
    for (const Value* output : node.outputs()) {
      if (output->has_shape()) before[output] = output->shape();
    }
  });
  graph.infer_afresh();
  for_each_node(graph, [&](Node& node) {
    Graph::refresh(node);
    for (Value* output : node.outputs()) {
      if (output->has_shape() || !before.contains(output)) continue;
      Type type = output->type();
      type.shape = before[output];
      for (Dim& size : *type.shape) size = size.is_constant() ? size : Dim::unknown();
      Graph::set_type(*output, type);
    }
  });
}

// Gives each place a size of its own.
void forget_sizes(Graph& graph, const Places& places) {
  for (const auto& [input, axis] : places) {
    Type type = input->type();
    type.shape.value()[axis] = Dim::unknown();
    Graph::set_type(*input, type);
  }
  if (!places.empty()) infer_again(graph);
}

// The first place keeps the name.
void separate(Graph& graph, const std::map<std::string, Places>& names) {
  Places later;
  for (const auto& [name, places] : names) later.insert(later.end(), places.begin() + 1, places.end());
  forget_sizes(graph, later);
}

// Whether the source's only use of a vector is to stretch it to the size that its name already has.
bool is_only_broadcast(const Value& input) {
  const Value* value = &input;
  while (value->has_one_use() && value->uses().front().user->is(op::Cast)) value = value->uses().front().user->output();
  if (!input.has_rank(1) || !value->has_one_use()) return false;
  const auto& [reader, index] = value->uses().front();
  if (reader->is(op::Expand)) return index == 0 && reader->input(1)->type().contents == input.shape();
  const Value* other = reader->is(op::Mul) ? reader->input(1 - index) : nullptr;
  return other != nullptr && other->produced_by(op::ConstantOfShape) != nullptr && other->type().shape == input.shape();
}

// The source only broadcast these vectors to their named size, and the rules dropped that as a no-op. It is restored,
// so that a caller may still feed one element. The check then reads the broadcast vector.
void restore_broadcasts(Graph& graph, const Values& broadcast, std::map<std::string, Places>& names) {
  constexpr int kFirstOpsetWithExpand = 8;
  if (graph.model().opset < kFirstOpsetWithExpand) return;
  GraphBuilder builder(*graph.first());
  for (auto& [name, places] : names) {
    for (Place& place : std::span(places).subspan(1)) {
      if (std::ranges::count(broadcast, place.input) == 0 || place.input->is_graph_output()) continue;
      const std::vector<Use> readers(place.input->uses().begin(), place.input->uses().end());
      Value* sizes = builder.add(op::Shape, {places.front().input});
      Value* size = builder.add(op::Gather, {sizes, builder.ints({places.front().axis})});
      place.input = builder.add(op::Expand, {place.input, size});
      for (const auto& [reader, index] : readers) Graph::set_input(*reader, index, place.input);
    }
  }
}

// A scalar that is 0 if the sizes agree, and otherwise positive.
Value* add_disagreement(Builder& builder, const std::map<std::string, Places>& names) {
  Values shapes;
  std::unordered_map<const Value*, int64_t> offsets;
  int64_t length = 0;
  const auto index_of = [&](const Place& place) {
    const auto [entry, is_new] = offsets.try_emplace(place.input, length);
    if (is_new) {
      shapes.push_back(builder.add(op::Shape, {place.input}));
      length += place.input->rank();
    }
    return entry->second + place.axis;
  };
  Ints firsts, others;
  for (const auto& [name, places] : names) {
    for (const Place& place : std::span(places).subspan(1)) {
      firsts.push_back(index_of(places.front()));
      others.push_back(index_of(place));
    }
  }
  Value* sizes = builder.add(op::Concat, shapes, {{attr::kAxis, 0}});
  Value* expected = builder.add(op::Gather, {sizes, builder.ints(firsts)});
  Value* differences = builder.add(op::Sub, {builder.add(op::Gather, {sizes, builder.ints(others)}), expected});
  return builder.add(op::ReduceMax, {builder.add(op::Abs, {differences})}, {{attr::kKeepdims, false}});
}

// The check passes through a value that the results need, or a runtime would drop it. It costs a copy, so it takes the
// output that is likely to be smallest; if no output has axes, an input. Null if there is neither.
Value* carrier_of_check(const Graph& graph) {
  const auto elements = [](const Value* value) { return typical_count(value->shape()); };
  for (Values values : {graph.outputs(), graph.inputs()}) {
    std::erase_if(values, [](const Value* value) {
      const bool is_passed_through = value->producer() == nullptr && value->is_graph_output();
      return is_passed_through || value->uses().empty() || value->dtype() == DType::kUnknown || !value->has_shape() ||
             value->rank() == 0;
    });
    if (!values.empty()) return std::ranges::min(values, {}, elements);
  }
  return nullptr;
}

}  // namespace

bool shares_size_names(const Graph& graph) { return !shared_names(graph).empty(); }

void separate_sizes(Graph& graph) { separate(graph, shared_names(graph)); }

void separate_placeholder_sizes(Graph& graph) {
  std::map<std::string, Places> names = shared_names(graph);
  std::erase_if(names, [](const auto& entry) { return !is_placeholder(entry.second); });
  separate(graph, names);
}

void separate_sizes_of_optional_inputs(Graph& graph) {
  const auto is_optional = [&](const Place& place) { return is_read_in_one_branch(*place.input, graph); };
  Places optional;
  for (const auto& [name, places] : shared_names(graph))
    std::ranges::copy_if(places, std::back_inserter(optional), is_optional);
  forget_sizes(graph, optional);
}

Values broadcast_inputs(const Graph& graph) {
  Values inputs = graph.inputs();
  std::erase_if(inputs, [](const Value* input) { return !is_only_broadcast(*input); });
  return inputs;
}

bool add_size_check(Graph& graph, const Values& broadcast) {
  std::map<std::string, Places> names = shared_names(graph);
  Value* carrier = carrier_of_check(graph);
  if (names.empty() || carrier == nullptr) return names.empty();
  const bool is_output = std::ranges::count(graph.outputs(), carrier) > 0;
  if (is_output) restore_broadcasts(graph, broadcast, names);
  std::vector<Use> readers(carrier->uses().begin(), carrier->uses().end());
  std::erase_if(readers, [&](const Use& use) { return is_output && use.user != &graph.return_node(); });

  Node& place = is_output ? graph.return_node() : *graph.first();
  GraphBuilder builder(place);
  // Reshape copies a size where it is given 0, and refuses anything below -1.
  Value* shape = builder.add(op::Mul, {add_disagreement(builder, names), builder.ints(Ints(carrier->rank(), -2))});
  // A runtime's message quotes the name of the node that failed.
  const std::string listed = join(names, ", ", [](const auto& entry) { return entry.first; });
  const Origin origin{format("sizes with one name must be equal in all inputs: {}", listed), "Reshape"};
  Value* checked = OriginBuilder(place, {std::make_shared<Origin>(origin)}).add(op::Reshape, {carrier, shape});
  Graph::set_type(*checked, {carrier->dtype(), carrier->shape()});
  for (const auto& [reader, index] : readers) Graph::set_input(*reader, index, checked);
  return true;
}

std::unique_ptr<Model> copy_of(const Model& model) {
  auto copy = std::make_unique<Model>(model.opset, model.schemas);
  copy->domains = model.domains;
  copy->metadata = model.metadata;
  const Graph& source = model.graph();
  Graph& graph = copy->graph();
  const Values inputs = source.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) graph.add_input(source.input_ports()[i], inputs[i]->type());
  const Values outputs = GraphBuilder(graph).inline_graph(source, graph.inputs());
  for (size_t i = 0; i < outputs.size(); ++i) graph.add_output(source.output_ports()[i], outputs[i]);
  return copy;
}

}  // namespace cleave
