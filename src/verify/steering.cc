#include "verify/steering.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "ops/ops.h"
#include "verify/demands.h"
#include "verify/free_axes.h"

namespace cleave {
namespace {

using Nodes = std::unordered_set<const Node*>;

constexpr int64_t kMostConstantElements = 8;
constexpr int64_t kLargestSize = 1 << 16;
// For an input whose values become sizes.
constexpr double kLargestCount = 64;

bool compares(const Node& node) {
  return node.is(op::Equal) || node.is(op::Less) || node.is(op::LessOrEqual) || node.is(op::Greater) ||
         node.is(op::GreaterOrEqual);
}

std::vector<double> constants_in(const Node& comparison) {
  for (const Value* operand : comparison.inputs()) {
    const Tensor* constant = operand->constant();
    if (constant != nullptr && is_numeric(constant->dtype()) && constant->count() <= kMostConstantElements)
      return constant->to_doubles();
  }
  return {};
}

// The next value past `threshold` that rounding cannot bring back to it.
double beside(double threshold, double direction, DType dtype) {
  return threshold + direction * (is_float(dtype) ? std::max(1.0, std::fabs(threshold) / 8) : 1);
}

bool is_allowed(double value, DType dtype, const Demands& demands) {
  if (demands.is_divisor && value <= 0) return false;
  if (demands.sets_sizes && (value < 0 || value > kLargestCount)) return false;
  if (demands.index_limit && (value < 0 || value >= static_cast<double>(*demands.index_limit))) return false;
  if (dtype == DType::kBool) return value == 0 || value == 1;
  // The square of a larger float would overflow.
  if (is_float(dtype)) return std::fabs(value) <= (dtype == DType::kF16 ? 6e4 : 1e18);
  const double limit = std::ldexp(1, std::min(bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0), 53));
  return value == std::round(value) && value < limit && value >= (is_signed_integer(dtype) ? -limit : 0);
}

std::vector<double> allowed_among(const std::vector<double>& values, const Value& input) {
  const Demands demands = demands_on(input);
  std::vector<double> allowed;
  for (const double value : values) {
    if (is_allowed(value, input.dtype(), demands) && std::ranges::count(allowed, value) == 0) allowed.push_back(value);
  }
  return allowed;
}

// The values whose elements decide whether a subgraph runs.
std::unordered_set<const Value*> deciding_values(const Graph& graph) {
  std::vector<const Value*> pending;
  for_each_node(graph, [&](const Node& node) {
    if (node.is(op::If) || node.is(op::Loop)) pending.push_back(node.input(0));
    if (node.is(op::Loop)) pending.push_back(node.input(1));
  });
  std::unordered_set<const Value*> deciding;
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || !deciding.insert(value).second) continue;
    const Node* producer = value->producer();
    if (producer == nullptr || producer->is(op::Shape) || producer->is(op::Size)) continue;
    for_each_operand(*producer, [&](const Value& operand) { pending.push_back(&operand); });
  }
  return deciding;
}

// The comparisons on the way from an input to a condition.
std::vector<const Node*> comparisons_after(const Value& input, const std::unordered_set<const Value*>& deciding) {
  std::vector<const Node*> comparisons;
  std::vector<const Value*> pending{&input};
  Nodes seen;
  for (size_t i = 0; i < pending.size(); ++i) {
    for (const Use& use : pending[i]->uses()) {
      if (!seen.insert(use.user).second) continue;
      for (const Value* output : use.user->outputs()) {
        if (!deciding.contains(output)) continue;
        pending.push_back(output);
        if (compares(*use.user)) comparisons.push_back(use.user);
      }
    }
  }
  return comparisons;
}

// The constants themselves come first. The far values are for an input that is scaled before it is compared.
std::vector<double> values_to_try(const Value& input, const std::vector<const Node*>& comparisons) {
  std::vector<double> thresholds;
  for (const Node* comparison : comparisons)
    std::ranges::copy(constants_in(*comparison), std::back_inserter(thresholds));
  std::vector<double> values = thresholds;
  for (const double threshold : thresholds) {
    values.insert(values.end(), {beside(threshold, 1, input.dtype()), beside(threshold, -1, input.dtype())});
  }
  values.insert(values.end(), {0, 1, -1});
  for (const double threshold : thresholds) {
    const double far = 100 * (std::fabs(threshold) + 1);
    values.insert(values.end(), {far, -far});
  }
  return allowed_among(values, input);
}

// The least size at which `gap`, which is taken to be monotonic in it, reaches 0.
std::optional<int64_t> size_that_closes(Dim gap, const std::string& name, const Graph& graph, Sizes sizes) {
  const auto gap_at = [&](int64_t size) {
    sizes[name] = size;
    return SizeBinding(graph, sizes).value_of(gap);
  };
  const std::optional<int64_t> first = gap_at(1);
  const std::optional<int64_t> last = gap_at(kLargestSize);
  if (!first || !last || *first == *last) return std::nullopt;
  const auto has_reached = [&](int64_t size) {
    const int64_t value = gap_at(size).value_or(0);
    return *first < *last ? value >= 0 : value <= 0;
  };
  if (!has_reached(kLargestSize)) return std::nullopt;
  int64_t short_of = -1;
  int64_t reached = kLargestSize;
  while (reached - short_of > 1) {
    const int64_t middle = (short_of + reached) / 2;
    (has_reached(middle) ? reached : short_of) = middle;
  }
  return reached;
}

void add_size_steers(const Node& comparison, const Graph& graph, const Sizes& sizes,
                     std::vector<std::pair<std::string, int64_t>>& choices) {
  const auto& left = comparison.input(0)->type().contents;
  const auto& right = comparison.input(1)->type().contents;
  if (!left || !right || left->size() != 1 || right->size() != 1) return;
  for (const auto& [name, size] : sizes) {
    const std::optional<int64_t> closing = size_that_closes(left->front() - right->front(), name, graph, sizes);
    if (!closing) continue;
    for (const int64_t choice : {*closing, *closing + 1, *closing - 1}) {
      const std::pair entry{name, choice};
      if (choice >= 0 && std::ranges::count(choices, entry) == 0) choices.push_back(entry);
    }
  }
}

// What would take each comparison of the input's own elements a way that `seen` does not.
std::vector<double> missed_values(const Value& input, const std::function<std::vector<double>()>& seen) {
  std::vector<const Node*> comparisons;
  follow_elements(input, [&](const Use& use) {
    const Node& node = *use.user;
    if (compares(node)) comparisons.push_back(&node);
    return !node.has(kElementwise) || node.is(op::Cast) || node.is(op::Identity) || node.is(op::Abs);
  });
  const std::vector<double> elements = comparisons.empty() ? std::vector<double>{} : seen();
  if (elements.empty()) return {};
  const auto [least, most] = std::ranges::minmax(elements);
  std::vector<double> values;
  for (const Node* comparison : comparisons) {
    for (const double threshold : constants_in(*comparison)) {
      if (comparison->is(op::Equal)) {
        if (std::ranges::count(elements, threshold) == 0) values.push_back(threshold);
        continue;
      }
      if (most <= threshold) values.push_back(beside(threshold, 1, input.dtype()));
      if (least >= threshold) values.push_back(beside(threshold, -1, input.dtype()));
    }
  }
  return allowed_among(values, input);
}

}  // namespace

std::vector<Steer> steers_for_branches(const Graph& graph, const Sizes& sizes) {
  const std::unordered_set<const Value*> deciding = deciding_values(graph);
  std::vector<std::pair<std::string, int64_t>> size_choices;
  for_each_node(graph, [&](const Node& node) {
    if (compares(node) && deciding.contains(node.output())) add_size_steers(node, graph, sizes, size_choices);
  });
  std::vector<Steer> steers;
  for (const auto& choice : size_choices)
    steers.emplace_back([choice](FeedPlan& plan) { plan.sizes[choice.first] = choice.second; });

  // The inputs take turns, so that a limit on the attempts leaves none out.
  std::multimap<size_t, Steer> by_turn;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!deciding.contains(inputs[i]) || !is_numeric(inputs[i]->dtype())) continue;
    size_t turn = 0;
    for (const double value : values_to_try(*inputs[i], comparisons_after(*inputs[i], deciding))) {
      by_turn.emplace(turn++,
                      [name = graph.input_ports()[i].name, value](FeedPlan& plan) { plan.filled[name] = value; });
    }
  }
  for (const auto& [turn, steer] : by_turn) steers.push_back(steer);
  return steers;
}

std::vector<Steer> steers_for_comparisons(const Graph& graph, const std::vector<Feed>& tried) {
  // One set of inputs takes a value for each input at once.
  std::vector<std::map<std::string, double>> rounds;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = graph.input_ports()[i].name;
    const auto seen = [&] {
      std::vector<double> elements;
      for (const Feed& feed : tried) {
        if (feed.contains(name)) std::ranges::copy(feed.at(name).to_doubles(), std::back_inserter(elements));
      }
      return elements;
    };
    if (!is_numeric(inputs[i]->dtype())) continue;
    const std::vector<double> values = missed_values(*inputs[i], seen);
    rounds.resize(std::max(rounds.size(), values.size()));
    for (size_t round = 0; round < values.size(); ++round) rounds[round][name] = values[round];
  }
  std::vector<Steer> steers;
  for (const auto& round : rounds) steers.emplace_back([round](FeedPlan& plan) { plan.sprinkled = round; });
  return steers;
}

}  // namespace cleave
