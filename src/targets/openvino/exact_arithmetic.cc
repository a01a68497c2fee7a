#include "targets/openvino/exact_arithmetic.h"

#include <algorithm>
#include <cmath>

#include "aten/numerics.h"
#include "aten/tensors.h"
#include "ops/queries.h"
#include "targets/openvino/narrowing.h"

namespace cleave::openvino {
namespace {

using aten::emit;
using aten::Expr;
using aten::Exprs;

// Select may pass its operands through float32.
Expr choose(Expr condition, Expr yes, Expr no) {
  const Expr share = condition.to(aten::result_type({yes, no}));
  return yes * share + no * (1 - share);
}

// Rounds towards zero, and never too far from it, whatever float32 does to the last bits.
Expr quotient_from_below(Expr a, Expr b) {
  return (a.to(DType::kF32) / b.to(DType::kF32) * (1 - 0x1p-21)).to(a.dtype());
}

// The first estimate is right to 20 bits, the second to within 1, and the remainder decides the last.
Expr truncated_quotient(Expr a, Expr b) {
  Expr quotient = quotient_from_below(a, b);
  quotient = quotient + quotient_from_below(a - quotient * b, b);
  const Expr rest = a - quotient * b;
  if (!is_signed_integer(a.dtype())) return quotient + (rest >= b).to(a.dtype());
  // The lowest integer has no magnitude, but it has a negative one.
  const Expr falls_short = minimum(rest, -rest) <= minimum(b, -b);
  return quotient + falls_short.to(a.dtype()) * (1 - ((a < 0) ^ (b < 0)).to(a.dtype()) * 2);
}

Expr exact_remainder(const Node& node) {
  const Expr b = node.input(1);
  const Expr rest = node.input(0) - truncated_quotient(node.input(0), b) * b;
  if (node.get(attr::kFmod) || !is_signed_integer(b.dtype())) return rest;
  return rest + (~equal(rest, 0) & ((rest < 0) ^ (b < 0))).to(b.dtype()) * b;
}

// TopK compares integers as they are.
Expr exact_extreme(const Node& node, const Ints& axes) {
  Expr x = node.input(0);
  for (const int64_t axis : axes) {
    x = aten::emit_all(op::TopK, {x, aten::pack({1})}, {{attr::kAxis, axis}, {attr::kLargest, node.is(op::ReduceMax)}},
                       2)
            .front();
  }
  return node.get(attr::kKeepdims) ? x : squeeze(x, axes);
}

Exprs exact_integer_spelling(const Node& node) {
  if (node.is(op::Div)) return {truncated_quotient(node.input(0), node.input(1))};
  if (node.is(op::Where)) return {choose(node.input(0), node.input(1), node.input(2))};
  if (node.is(op::Mod)) return {exact_remainder(node)};
  const Ints axes = node.has(kReduces) && node.input(0)->has_shape() ? reduced_axes(node).value_or(Ints{}) : Ints{};
  if (axes.empty()) return {};
  if (node.is(op::ReduceSum)) return {aten::integer_sum(node.input(0), axes, node.get(attr::kKeepdims))};
  if (node.is(op::ReduceMax) || node.is(op::ReduceMin)) return {exact_extreme(node, axes)};
  return {};
}

// Whether the last bit of the value can decide a whole number.
bool is_rounded_to_whole(const Value& value, int depth = 0) {
  constexpr int kLongestWalk = 4;
  return std::ranges::any_of(value.uses(), [&](const Use& use) {
    const Node& reader = *use.user;
    if (reader.is(op::Floor) || reader.is(op::Ceil)) return true;
    if (reader.is(op::Cast) && is_integer(reader.output()->dtype())) return true;
    const bool passes_on = reader.has(kReshapes) || reader.is(op::Cast) || reader.is(op::Mul) || reader.is(op::Add) ||
                           reader.is(op::Sub) || (reader.is(op::Where) && use.index > 0);
    return passes_on && depth < kLongestWalk && is_rounded_to_whole(*reader.output(), depth + 1);
  });
}

// Veltkamp's split into two halves of 12 bits, whose products are exact.
std::pair<Expr, Expr> halves_of(Expr x) {
  const Expr scaled = x * 4097;
  const Expr high = scaled - (scaled - x);
  return {high, x - high};
}

// One step of refinement, with the exact residual, rounds as a true division does.
Expr rounded_quotient(Expr a, Expr b) {
  const Expr estimate = emit(op::Div, {a, b});
  const auto [estimate_high, estimate_low] = halves_of(estimate);
  const auto [b_high, b_low] = halves_of(b);
  const Expr residual =
      a - estimate_high * b_high - estimate_high * b_low - estimate_low * b_high - estimate_low * b_low;
  const Expr refined = estimate + residual / b;
  return where(is_nan(refined), estimate, refined);
}

bool is_power_of_two(const Value* value) {
  int exponent = 0;
  return std::fabs(std::frexp(single_element(value).value_or(0), &exponent)) == 0.5;
}

// Each rule takes its nodes out, so that it never sees what it has made itself.
struct InexactNodes {
  std::unordered_set<const Node*> integers;
  std::unordered_set<const Node*> quotients;
};

InexactNodes guard_and_find_inexact_nodes(Graph& graph) {
  InexactNodes found{.integers = guard_narrowed_integers(graph)};
  std::erase_if(found.integers, [](const Node* node) { return node->has(kOpaque); });
  for_each_node(graph, [&](const Node& node) {
    const DType type = node.output()->dtype();
    if (!node.is(op::Div) || (type != DType::kF32 && type != DType::kF64)) return;
    found.integers.erase(&node);
    if (!is_power_of_two(node.input(1)) && is_rounded_to_whole(*node.output())) found.quotients.insert(&node);
  });
  return found;
}

}  // namespace

Steps exact_arithmetic_steps() {
  const auto inexact = std::make_shared<InexactNodes>();
  const auto integers = [inexact](const Node& root, Patch& patch) {
    if (inexact->integers.erase(&root) == 0) return no_match();
    const aten::Recording recording(patch);
    const Exprs spelling = exact_integer_spelling(root);
    return spelling.empty() ? no_match() : patch.replace(root, spelling.front().value());
  };
  const auto quotients = [inexact](const Node& root, Patch& patch) {
    if (inexact->quotients.erase(&root) == 0) return no_match();
    const aten::Recording recording(patch);
    return patch.replace(root, rounded_quotient(root.input(0), root.input(1)).value());
  };
  const Rules rules{{"make-integers-exact",
                     "openvino: integers divide, reduce and are selected without passing through float32",
                     {},
                     integers,
                     RuleKind::kLowering},
                    {"make-quotient-exact",
                     "openvino: a float quotient that is rounded to a whole number is right to the last bit",
                     {&op::Div},
                     quotients,
                     RuleKind::kLowering}};
  return {{.action = [inexact](Model& model) { *inexact = guard_and_find_inexact_nodes(model.graph()); }},
          {rules, Legality::kForced}};
}

}  // namespace cleave::openvino
