#include "passes/fp16/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ir/model.h"
#include "ops/function_body.h"
#include "ops/ops.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

// Absent where the tensor could not be computed, or is omitted.
using Slots = std::vector<std::optional<Tensor>>;

// Made-up inputs may keep a loop from ever ending.
constexpr int64_t kMostIterations = 1000;

bool is_true(const Tensor& condition) { return condition.count() > 0 && condition.to_ints().front() != 0; }

template <class Key>
const Magnitudes* find_in(const std::unordered_map<Key, Magnitudes>& table, Key key) {
  const auto found = table.find(key);
  return found == table.end() ? nullptr : &found->second;
}

}  // namespace

void Magnitudes::include(const Magnitudes& other) {
  largest = std::max(largest, other.largest);
  largest_unmasked = std::max(largest_unmasked, other.largest_unmasked);
}

Magnitudes magnitudes_of(const Tensor& floats) {
  const Bytes bytes = floats.bytes();
  Magnitudes result;
  for (int64_t i = 0; i < floats.count(); ++i) {
    const auto element = load_element<float>(bytes.data(), i);
    const float magnitude = std::abs(element);
    if (magnitude <= result.largest_unmasked || !std::isfinite(element)) continue;
    result.include({magnitude, element > kMaskedBelow ? magnitude : 0});
  }
  return result;
}

class RangeMeter::Run {
 public:
  Run(Executor& executor, const NodeProbe& probe, const Node* layer = nullptr)
      : executor_(executor), probe_(probe), layer_(layer) {}

  Slots evaluate(const Graph& graph, const Slots& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) define(*graph.inputs().at(i), inputs[i]);
    std::unordered_map<const Value*, const Node*> last_readers;
    for (const Node& node : graph) for_each_operand(node, [&](const Value& read) { last_readers[&read] = &node; });
    for (const Node& node : graph) {
      const Slots results = evaluate(node);
      for (size_t i = 0; i < node.output_count(); ++i)
        define(*node.output(i), i < results.size() ? results[i] : std::nullopt);
      for_each_operand(node, [&](const Value& read) {
        if (read.graph() == &graph && last_readers[&read] == &node && !read.is_graph_output()) live_.erase(&read);
      });
    }
    return look_up(graph.outputs());
  }

  std::unordered_map<const Value*, Magnitudes> values;
  std::unordered_map<const Node*, Magnitudes> insides;

 private:
  void define(const Value& value, const std::optional<Tensor>& tensor) {
    live_.erase(&value);
    if (!tensor) return;
    live_.emplace(&value, *tensor);
    if (tensor->dtype() == DType::kF32) values[&value].include(magnitudes_of(*tensor));
  }

  Slots look_up(const Values& wanted) const {
    Slots slots(wanted.size());
    for (size_t i = 0; i < wanted.size(); ++i) {
      if (wanted[i] != nullptr && wanted[i]->constant() != nullptr) slots[i] = *wanted[i]->constant();
      if (const auto found = live_.find(wanted[i]); found != live_.end()) slots[i] = found->second;
    }
    return slots;
  }

  Slots evaluate(const Node& node) {
    const Slots inputs = look_up(node.inputs());
    std::vector<Tensor> present;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (node.input(i) != nullptr && !inputs[i]) return {};
      if (const std::optional<Tensor>& input = inputs[i]) present.push_back(*input);
    }
    if (node.is(op::If)) return evaluate(node.subgraph(is_true(present.at(0)) ? "then_branch" : "else_branch"), {});
    if (node.is(op::Loop)) return evaluate_loop(node, inputs);
    const auto is_tensor = [](const Value* output) { return output->type().container.empty(); };
    if (!node.subgraphs().empty() || !std::ranges::all_of(node.outputs(), is_tensor)) return {};

    Executor::Kernel kernel;
    try {
      kernel = executor_.prepare(node);
    } catch (const Decline&) {
      return node.op().decompose != nullptr ? evaluate_body(node, inputs) : Slots{};
    }
    std::vector<Tensor> results = kernel(present);
    if (probe_) probe_(layer_ != nullptr ? *layer_ : node, node, present, results);
    Slots outputs(node.output_count());
    for (size_t i = 0, next = 0; i < outputs.size(); ++i) {
      if (!node.output(i)->is_omitted()) outputs[i] = results.at(next++);
    }
    return outputs;
  }

  Slots evaluate_body(const Node& node, const Slots& inputs) {
    const std::unique_ptr<Model> body = function_body(node);
    if (body->graph().size() == 1 && body->graph().first()->is(node.op())) return {};
    Run inner(executor_, probe_, layer_ != nullptr ? layer_ : &node);
    const Slots outputs = inner.evaluate(body->graph(), inputs);
    for (const auto& [value, magnitudes] : inner.values) insides[&node].include(magnitudes);
    return outputs;
  }

  // Gives only the carried values, and not those that the loop collects.
  Slots evaluate_loop(const Node& loop, const Slots& inputs) {
    const Graph& body = loop.subgraph("body");
    Slots state = inputs;
    state.resize(body.inputs().size());
    const std::optional<Tensor> limit = state.at(0);
    const bool has_condition = state.at(1).has_value();
    if (!has_condition) state[1] = Tensor::scalar(DType::kBool, 1);
    for (int64_t iteration = 0; !limit || iteration < limit->to_ints().at(0); ++iteration) {
      const std::optional<Tensor>& condition = state[1];
      if (!condition || iteration == kMostIterations) return {};
      if (has_condition && !is_true(*condition)) break;
      state[0] = Tensor::scalar(DType::kI64, static_cast<double>(iteration));
      const Slots results = evaluate(body, state);
      for (size_t i = 1; i < state.size(); ++i) state[i] = results.at(i - 1);
    }
    return {state.begin() + 2, state.end()};
  }

  Executor& executor_;
  const NodeProbe& probe_;
  const Node* layer_;
  std::unordered_map<const Value*, Tensor> live_;
};

std::vector<std::vector<Tensor>> RangeMeter::run(const std::map<std::string, Tensor>& inputs, const NodeProbe& probe) {
  Slots given;
  for (const Port& port : graph_.input_ports())
    given.push_back(inputs.contains(port.name) ? inputs.at(port.name) : port.default_value);
  Run run(executor_, probe);
  std::vector<std::vector<Tensor>> outputs;
  for (const std::optional<Tensor>& output : run.evaluate(graph_, given))
    outputs.push_back(output ? std::vector{*output} : std::vector<Tensor>{});
  for (const auto& [value, magnitudes] : run.values) values_[value].include(magnitudes);
  for (const auto& [node, magnitudes] : run.insides) insides_[node].include(magnitudes);
  return outputs;
}

const Magnitudes* RangeMeter::of(const Value& value) const { return find_in(values_, &value); }
const Magnitudes* RangeMeter::inside(const Node& node) const { return find_in(insides_, &node); }

}  // namespace cleave
