// Regions of elementwise operators and reductions become programs, so that the tensors inside them are never stored.
#include <algorithm>
#include <map>

#include "analysis/operands.h"
#include "analysis/short_steps.h"
#include "analysis/view.h"
#include "operators/elementwise/elementwise.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

using abi::Function;
using Nodes = std::vector<const Node*>;

// A region that saves less is left to the runtime, whose own calls cost less than ours.
constexpr double kFewestSavedBytes = 16 << 10;

// A reduction as steps that read value 0. Empty if there are none for it.
abi::Program steps_of_reduction(const Node& node) {
  constexpr int64_t kFirst = abi::kFirstStep;
  if (node.is(op::ReduceSum)) return {{{Function::kReduceSum}}};
  if (node.is(op::ReduceMean)) return {{{Function::kReduceMean}}};
  if (node.is(op::ReduceMax)) return {{{Function::kReduceMax}}};
  if (node.is(op::ReduceL1)) return {{{Function::kAbs}}, {{Function::kReduceSum}, kFirst}};
  if (node.is(op::ReduceSumSquare)) return {{{Function::kMul}}, {{Function::kReduceSum}, kFirst}};
  if (node.is(op::ReduceL2))
    return {{{Function::kMul}}, {{Function::kReduceSum}, kFirst}, {{Function::kSqrt}, kFirst + 1}};
  return {};
}

// The same for a softmax. ONNX Runtime is fast along the last axis, and transposes the tensor twice for any other.
abi::Program steps_of_softmax(const Node& node) {
  constexpr int64_t kMaximum = abi::kFirstStep;
  constexpr int64_t kShifted = kMaximum + 1;
  constexpr int64_t kPower = kMaximum + 2;
  constexpr int64_t kTotal = kMaximum + 3;
  if (node.get(attr::kAxis) == node.input(0)->rank() - 1) return {};
  abi::Program steps{{{Function::kReduceMax}},
                     {{Function::kSub}, 0, kMaximum},
                     {{Function::kExp}, kShifted},
                     {{Function::kReduceSum}, kPower}};
  if (node.is(op::Softmax)) {
    steps.push_back({{Function::kDiv}, kPower, kTotal});
  } else {
    steps.insert(steps.end(), {{{Function::kLog}, kTotal}, {{Function::kSub}, kShifted, kTotal + 1}});
  }
  return steps;
}

bool is_softmax(const Node& node) { return is_one_of(node, {&op::Softmax, &op::LogSoftmax}); }

// Any node of a region, in the form of an Elementwise.
struct Fragment {
  abi::Program steps;
  Values inputs;
  // Counted from the end. Empty if it has no reduction.
  Ints axes;
};

Fragment fragment_of_step(const Node& node) {
  Fragment fragment;
  abi::Step step{as_operation(node).value()};
  bool has_alpha = false;
  const auto argument = [&](Value* value) {
    // A constant of a higher rank than the other argument widens the result, as alpha would not.
    const std::optional<double> number = single_element(value);
    const bool is_alpha =
        number && step.is_binary() && !has_alpha && value->rank() <= node.input(node.input(0) == value ? 1 : 0)->rank();
    if (!is_alpha) {
      fragment.inputs.push_back(value);
      return std::ssize(fragment.inputs) - 1;
    }
    has_alpha = true;
    step.operation.alpha = static_cast<float>(*number);
    return abi::kAlpha;
  };
  step.first = argument(node.input(0));
  if (step.is_binary()) step.second = argument(node.input(1));
  fragment.steps = {step};
  return fragment;
}

std::optional<Fragment> fragment_of(const Node& node) {
  const auto fits = [](const Value* value) {
    return value == nullptr || (value->has_shape() && value->rank() <= abi::elementwise::kMostAxes);
  };
  if (node.output()->dtype() != DType::kF32 || !fits(node.output()) || !std::ranges::all_of(node.inputs(), fits))
    return std::nullopt;
  if (node.is(op::Elementwise))
    return Fragment{stored_program(node), node.inputs(), node.get_or(abi::elementwise::kAxes, {})};
  if (is_step(node)) {
    Fragment fragment = fragment_of_step(node);
    const auto is_float32 = [](const Value* input) { return input->dtype() == DType::kF32; };
    return std::ranges::all_of(fragment.inputs, is_float32) ? std::optional(fragment) : std::nullopt;
  }
  if (is_softmax(node)) {
    const Fragment softmax{steps_of_softmax(node), {node.input(0)}, {node.get(attr::kAxis) - node.input(0)->rank()}};
    return softmax.steps.empty() ? std::nullopt : std::optional(softmax);
  }
  Fragment reduction{steps_of_reduction(node), {node.input(0)}};
  if (reduction.steps.empty()) return std::nullopt;
  reduction.axes = reduced_axes(node).value_or(Ints{});
  for (int64_t& axis : reduction.axes) axis -= node.input(0)->rank();
  return reduction.axes.empty() ? std::nullopt : std::optional(reduction);
}

bool drops_axes(const Node& node) { return node.has(kReduces) && !node.get(attr::kKeepdims); }

double bytes_of(const Value& value) { return sizeof(float) * typical_count(value.shape()); }

// The size to which the fragment's inputs broadcast along an axis, which counts from the end.
Dim size_along(const Fragment& fragment, int64_t axis) {
  Dim size = 1;
  for (const Value* input : fragment.inputs) {
    if (input->rank() + axis >= 0) size = broadcast(size, input->dim(axis));
  }
  return size;
}

// A program has one size for each axis. But a reduction leaves 1, which may then meet any other size.
bool keeps_one_size(const Nodes& nodes, int64_t reduced_axis) {
  Dim common = 1;
  for (const Node* node : nodes) {
    const Fragment fragment = fragment_of(*node).value();
    if (fragment.axes.empty() && node != nodes.back()) continue;
    const Dim size = size_along(fragment, reduced_axis);
    if (common == 1) common = size;
    if (size != 1 && size != common) return false;
  }
  return true;
}

// Some nodes, of which only the last is read by others, as one program.
class Region {
 public:
  // `nodes` are in the graph's order.
  explicit Region(const Nodes& nodes) {
    for (const Node* node : nodes) append(*node, fragment_of(*node).value());
    if (!std::ranges::all_of(whole_.axes, [&](int64_t axis) { return keeps_one_size(nodes, axis); }))
      obstacle_ = "its tensors may differ in size along a reduced axis";
    if (std::ssize(whole_.inputs) > abi::kFirstStep)
      obstacle_ = format("a program has at most {} inputs", abi::kFirstStep);
    if (std::ssize(whole_.steps) > abi::kMostSteps)
      obstacle_ = format("a program has at most {} steps", abi::kMostSteps);
  }

  // Empty if it can be applied.
  const std::string& obstacle() const { return obstacle_; }
  const Fragment& whole() const { return whole_; }

 private:
  void append(const Node& node, const Fragment& fragment) {
    if (!fragment.axes.empty() && !whole_.axes.empty() && fragment.axes != whole_.axes)
      obstacle_ = "its reductions have different axes";
    if (!fragment.axes.empty()) whole_.axes = fragment.axes;
    const int64_t earlier_steps = std::ssize(whole_.steps);
    const auto renumber = [&](int64_t value) {
      if (value == abi::kAlpha) return value;
      return value >= abi::kFirstStep ? value + earlier_steps : number_of(fragment.inputs.at(value));
    };
    for (abi::Step step : fragment.steps) {
      step.first = renumber(step.first);
      if (step.is_binary()) step.second = renumber(step.second);
      whole_.steps.push_back(step);
    }
    numbers_[node.output()] = abi::kFirstStep + std::ssize(whole_.steps) - 1;
  }

  int64_t number_of(Value* value) {
    const auto [entry, is_new] = numbers_.try_emplace(value, std::ssize(whole_.inputs));
    if (is_new) whole_.inputs.push_back(value);
    return entry->second;
  }

  Fragment whole_;
  std::map<const Value*, int64_t> numbers_;
  std::string obstacle_;
};

bool reduces(const Node& node) { return !fragment_of(node).value().axes.empty(); }

// A step is computed once for each element of its readers. So one that they broadcast would be repeated, which only
// pays on the way from a reduction.
bool repeats_work(const Nodes& nodes) {
  Nodes statistics;
  for (const Node* node : std::span(nodes).first(nodes.size() - 1)) {
    const auto is_statistic = [&](const Value* x) { return std::ranges::count(statistics, x->producer()) > 0; };
    if (reduces(*node) || std::ranges::any_of(fragment_of(*node).value().inputs, is_statistic)) {
      statistics.push_back(node);
      continue;
    }
    const auto broadcasts = [&](const Use& use) {
      return !use.user->has(kReduces) && 2 * bytes_of(*node->output()) <= bytes_of(*use.user->output());
    };
    if (std::ranges::any_of(node->output()->uses(), broadcasts)) return true;
  }
  return false;
}

// The latest node that only the region reads, and that can join it. Null if there is none.
const Node* next_member(const Nodes& region) {
  const auto is_inside = [&](const Use& use) { return std::ranges::count(region, use.user) > 0; };
  const Node* latest = nullptr;
  for (const Node* member : region) {
    const Fragment fragment = fragment_of(*member).value();
    for (const Value* input : fragment.inputs) {
      const Node* node = input->producer();
      if (node == nullptr || &node->graph() != &member->graph() || std::ranges::count(region, node) > 0) continue;
      if (latest != nullptr && Graph::precedes(*node, *latest)) continue;
      if (drops_axes(*node) || !std::ranges::all_of(input->uses(), is_inside) || !fragment_of(*node)) continue;
      latest = node;
    }
  }
  return latest;
}

// Runtimes have integer kernels for what lies between these two.
bool is_quantised(const Fragment& fragment, const Node& root) {
  const Node* reader = sole_reader(root.output());
  return reader != nullptr && reader->is(op::QuantizeLinear) && std::ranges::any_of(fragment.inputs, is_dequantised);
}

// ONNX Runtime makes a call for each run of elements in which both operands advance or stay alike. This is the number
// of those runs if they are short, and otherwise 0.
double count_short_runs(const Node& node) {
  constexpr int64_t kLongestRun = 32;
  if (!is_one_of(node, {&op::Add, &op::Sub, &op::Mul, &op::Div, &op::Max, &op::Min, &op::PRelu})) return 0;
  const Value& result = *node.output();
  const auto varies = [&](int64_t axis) {
    const auto has_axis = [axis](const Value* x) { return x->rank() + axis >= 0 && x->dim(axis) != 1; };
    return std::pair(has_axis(node.input(0)), has_axis(node.input(1)));
  };
  // It passes over last axes of size 1, unless an operand is a scalar.
  const bool has_scalar = node.input(0)->rank() == 0 || node.input(1)->rank() == 0;
  int64_t last = -1;
  while (!has_scalar && last > -result.rank() && result.dim(last) == 1) --last;
  Dim run = 1;
  for (int64_t axis = last; axis >= -result.rank(); --axis) {
    if (result.dim(axis) != 1 && varies(axis) != varies(last))
      return provably_less_equal(run, kLongestRun) ? typical_count(result.shape()) / typical_count({run}) : 0;
    run = run * result.dim(axis);
  }
  return 0;
}

// ONNX Runtime takes these on one thread, a few elements at a time, or in two passes.
bool gains_alone(const Node& node) {
  return node.has(kReduces) || is_softmax(node) || count_short_runs(node) > 0 ||
         is_one_of(node, {&op::Gelu, &op::Sin, &op::Cos, &op::Pow, &op::Log, &op::Erf, &op::Softplus, &op::Elu,
                          &op::Mish, &op::HardSwish});
}

// Each inner tensor would be written and read again.
double saved_bytes(const Nodes& nodes) {
  constexpr double kBytesPerCall = 32;
  double bytes = 0;
  for (const Node* node : nodes) {
    bytes += kBytesPerCall * count_short_runs(*node);
    if (gains_alone(*node)) bytes += bytes_of(*node->input(0)) / 8;
    if (node != nodes.back()) bytes += 2 * bytes_of(*node->output());
    // One that is a program already has proved its worth.
    if (node->is(op::Elementwise) && nodes.size() > 1) bytes += kFewestSavedBytes;
  }
  return bytes;
}

Outcome replace_by_program(const Node& root, Patch& patch, const Fragment& whole) {
  if (is_quantised(whole, root)) return decline("the runtime may compute it in integers");
  const abi::StoredProgram stored = abi::encode(whole.steps);
  Attributes attributes{{abi::epilogue::kProgram, stored.codes},
                        {abi::epilogue::kProgramParameters, stored.parameters}};
  if (!whole.axes.empty()) attributes.set({abi::elementwise::kAxes, whole.axes});
  const Expr result(patch, patch.add(op::Elementwise, whole.inputs, attributes));
  return patch.replace(root, drops_axes(root) ? squeeze(result, whole.axes) : result);
}

// The largest that ends in `root`. `obstacle` gets what kept it from growing, if anything did.
Nodes grow_region(const Node& root, std::string& obstacle) {
  Nodes best{&root};
  // A region that has too many inputs may have fewer once it has grown.
  for (Nodes nodes{&root}; std::ssize(nodes) < abi::kMostSteps;) {
    const Node* next = next_member(nodes);
    if (next == nullptr) break;
    nodes.insert(std::ranges::upper_bound(nodes, next, [](auto* a, auto* b) { return Graph::precedes(*a, *b); }), next);
    obstacle = repeats_work(nodes) ? "a step would be repeated for each element that it broadcasts to"
                                   : Region(nodes).obstacle();
    if (obstacle.empty()) best = nodes;
  }
  return best;
}

// f(g(x), h(x, y), ...)  =>  Elementwise<program>(x, y, ...)
Outcome fuse_elementwise(const Node& root, Patch& patch) {
  if (!fragment_of(root)) return no_match();
  std::string obstacle;
  const Nodes best = grow_region(root, obstacle);
  if (best.size() == 1 && !gains_alone(root)) return obstacle.empty() ? no_match() : decline("{}", obstacle);
  if (saved_bytes(best) < kFewestSavedBytes) return decline("its tensors are too small to gain");
  return replace_by_program(root, patch, Region(best).whole());
}

// The same for a region of any size, if its last node reads a kernel's result.
Outcome lower_small_region(const Node& root, Patch& patch) {
  const std::optional<Fragment> fragment = fragment_of(root);
  if (!fragment || std::ranges::none_of(fragment->inputs, comes_from_kernel)) return no_match();
  std::string obstacle;
  const Region region(grow_region(root, obstacle));
  return region.obstacle().empty() ? replace_by_program(root, patch, region.whole()) : decline("{}", region.obstacle());
}

std::vector<const OpDef*> operators_of_programs() {
  std::vector<const OpDef*> operators = function_operators();
  operators.insert(operators.end(), {&op::ReduceSum, &op::ReduceMean, &op::ReduceMax, &op::ReduceL1,
                                     &op::ReduceSumSquare, &op::ReduceL2, &op::Softmax, &op::LogSoftmax});
  return operators;
}

}  // namespace

Rules gelu_kernel_rules() {
  return {{"lower-gelu",
           "a Gelu that joined no product is one step of a program",
           {&op::Gelu},
           fuse_elementwise,
           RuleKind::kLowering}};
}

Rules elementwise_rules() {
  return {{"fuse-elementwise", "a region of elementwise operators and reductions becomes one program",
           operators_of_programs(), fuse_elementwise, RuleKind::kFusion}};
}

Rules small_region_rules() {
  return {{"lower-small-region", "in a small network, elementwise operators run on a kernel so that a Chain goes on",
           operators_of_programs(), lower_small_region, RuleKind::kLowering}};
}

}  // namespace cleave
