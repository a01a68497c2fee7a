#include "partition/workload.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "analysis/operands.h"
#include "analysis/view.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {
namespace {

using NodeSet = std::unordered_set<const Node*>;

double estimate(Dim size) {
  return static_cast<double>(size.substitute([](Dim) { return Dim(kTypicalSize); }).constant().value_or(kTypicalSize));
}

double estimated_count(const Value& value) {
  double count = 1;
  for (const Dim size : value.type().shape.value_or(Shape{kTypicalSize})) count *= estimate(size);
  return count;
}

double work_of(const Node& node) {
  if (node.op().flops != nullptr && have_shapes(node.inputs()) && node.output()->has_shape()) {
    return estimate(node.op().flops(node));
  }
  return node.has(kReshapes) ? 1 : std::max(1.0, estimated_count(*node.output()));
}

// An output that is a constant, or another input or output, gets an Identity to carry its name.
void name_values(Graph& graph) {
  UniqueNames names;
  std::unordered_set<const Value*> named;
  const auto name = [&](Value* value, const std::string& wanted) {
    if (named.insert(value).second) value->set_label(names.claim(wanted, "tensor"));
  };
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) name(inputs[i], graph.input_ports()[i].name);
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Value* value = graph.outputs()[i];
    const std::string& wanted = graph.output_ports()[i].name;
    if (named.contains(value) ? value->label() != wanted : value->constant() != nullptr) {
      Graph::set_input(graph.return_node(), i, GraphBuilder(graph).add(op::Identity, {value}));
    }
    name(graph.outputs()[i], wanted);
  }
  for (const Node& node : graph) {
    for (Value* output : node.outputs()) name(output, output->label());
  }
}

// Nodes that a runtime evaluates once, when it loads the model.
NodeSet nodes_on_constants(const Graph& graph) {
  NodeSet found;
  for (const Node& node : graph) {
    const auto is_fixed = [&](const Value* input) {
      return input == nullptr || input->constant() != nullptr || found.contains(input->producer());
    };
    const bool is_plain = node.subgraphs().empty() && !is_unpredictable(node);
    const bool is_output = std::ranges::any_of(node.outputs(), &Value::is_graph_output);
    if (is_plain && !is_output && std::ranges::all_of(node.inputs(), is_fixed)) found.insert(&node);
  }
  return found;
}

bool has_fixed_scale(const Node& node) {
  return std::all_of(node.inputs().begin() + 1, node.inputs().end(),
                     [](const Value* input) { return input == nullptr || input->constant() != nullptr; });
}

bool is_dequantising(const Node& node) {
  return node.is(op::DequantizeLinear) && !node.inputs().empty() && has_fixed_scale(node);
}

// So that a boundary can fall on the quantised tensor, whichever readers it parts.
void give_each_reader_its_own_dequantiser(Graph& graph, const NodeSet& fixed) {
  for (Node& node : graph) {
    if (!is_dequantising(node) || fixed.contains(&node)) continue;
    const std::vector<Use> uses(node.output()->uses().begin(), node.output()->uses().end());
    for (const Use& use : std::span(uses).subspan(1)) {
      Node& copy = GraphBuilder(node).add_like(node, node.inputs());
      Graph::set_origins(copy, node.origins());
      copy.output()->set_label(node.output()->label());
      Graph::set_input(*use.user, use.index, copy.output());
    }
  }
}

// For a QuantizeLinear that only converts a quantised tensor for one reader: that reader's DequantizeLinear.
const Node* end_of_conversion(const Node& quantiser) {
  const Node* next = has_fixed_scale(quantiser) ? sole_reader(quantiser.output()) : nullptr;
  return next != nullptr && is_dequantising(*next) ? next : nullptr;
}

// The node in whose task this one belongs, if that is another.
const Node* leader_of(const Node& node, const NodeSet& fixed) {
  if (is_dequantising(node)) {
    const Node* reader = node.output()->uses().front().user;
    if (&reader->graph() != &node.graph() || reader->is_return()) return nullptr;
    // A conversion goes with the operator that needs it. The HTP fails on some products whose int16 factor is an input.
    return reader->is(op::QuantizeLinear) ? end_of_conversion(*reader) : reader;
  }
  const Node* producer = node.is(op::QuantizeLinear) && node.input(0) != nullptr ? node.input(0)->producer() : nullptr;
  return producer != nullptr && has_fixed_scale(node) && !fixed.contains(producer) ? producer : nullptr;
}

}  // namespace

int64_t estimated_bytes(const Value& value) {
  // A sequence cannot cross a boundary, so it costs more than any tensor.
  constexpr double kMostBytes = 1e12;
  if (value.dtype() == DType::kUnknown) return static_cast<int64_t>(kMostBytes);
  return static_cast<int64_t>(std::min(estimated_count(value) * bit_width(value.dtype()) / 8, kMostBytes));
}

Workload::Workload(Model& model, const std::vector<std::string>& constant_inputs) : model_(model) {
  Graph& graph = model.graph();
  give_each_reader_its_own_dequantiser(graph, nodes_on_constants(graph));
  name_values(graph);
  std::vector<std::string> names;
  for (const Port& port : graph.input_ports()) names.push_back(port.name);
  Values constants;
  for (const std::string& name : constant_inputs) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) fail("--constant names no input \"{}\"{}", name, suggest(name, names));
    constants.push_back(graph.inputs()[found - names.begin()]);
  }
  form_tasks();
  connect_tasks(constants);
}

void Workload::form_tasks() {
  const Graph& graph = model_.graph();
  const NodeSet fixed = nodes_on_constants(graph);
  for (const Node& node : graph) {
    if (fixed.contains(&node) || leader_of(node, fixed) != nullptr) continue;
    task_of_[&node] = static_cast<int>(tasks_.size());
    total_work_ += tasks_.emplace_back(Task{.node = &node, .work = work_of(node)}).work;
  }
  for (const Node& node : graph) {
    if (fixed.contains(&node)) continue;
    const Node* leader = &node;
    while (!task_of_.contains(leader)) leader = leader_of(*leader, fixed);
    const int task = task_of_.at(leader);
    task_of_[&node] = task;
    tasks_[task].group.push_back(&node);
  }
}

void Workload::connect_tasks(const Values& constant_inputs) {
  std::unordered_map<const Value*, size_t> transfer_of;
  for (int index = 0; index < std::ssize(tasks_); ++index) {
    Task& task = tasks_[index];
    task.once = !constant_inputs.empty() && !is_unpredictable(*task.node);
    std::unordered_set<const Value*> seen;
    const auto read = [&](Value& value) {
      const bool is_local = value.constant() == nullptr && value.graph() != &model_.graph();
      const int producer = producer_of(value);
      if (is_local || producer == index || !seen.insert(&value).second) return;
      if (value.constant() != nullptr) {
        task.weights.push_back(&value);
      } else if (value.producer() == nullptr) {
        task.once &= std::ranges::count(constant_inputs, &value) > 0;
      } else if (producer < 0) {
        task.preparation.push_back(value.producer());
      } else {
        const auto [entry, is_new] = transfer_of.try_emplace(&value, transfers_.size());
        if (is_new) transfers_.push_back({producer, {}, estimated_bytes(value)});
        transfers_[entry->second].readers.push_back(index);
        task.once &= tasks_[producer].once;
      }
    };
    for (const Node* node : task.group) for_each_operand(*node, read);
    // The list grows as it is read.
    size_t next = 0;
    while (next < task.preparation.size()) for_each_operand(*task.preparation[next++], read);
    std::ranges::sort(task.preparation, [](const Node* a, const Node* b) { return Graph::precedes(*a, *b); });
  }
}

int Workload::producer_of(const Value& value) const {
  const auto found = task_of_.find(value.producer());
  return found == task_of_.end() ? -1 : found->second;
}

}  // namespace cleave
