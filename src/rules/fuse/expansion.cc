#include "rules/fuse/expansion.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"

namespace cleave {
namespace {

// Enough for the cubic inside Gelu, and little enough to try at every Mul.
constexpr int kDeepest = 6;
constexpr size_t kMostSources = 12;

bool is_arithmetic(const Node* node) {
  return node != nullptr && is_one_of(*node, {&op::Add, &op::Sub, &op::Mul, &op::Div, &op::Pow, &op::Neg});
}

Coefficients sum(Coefficients a, const Coefficients& b) {
  for (const auto& [powers, coefficient] : b) a[powers] += coefficient;
  return a;
}

Coefficients times(const Coefficients& a, const Coefficients& b) {
  Coefficients result;
  for (const auto& [left, left_coefficient] : a) {
    for (const auto& [right, right_coefficient] : b) {
      result[{left.first + right.first, left.second + right.second}] += left_coefficient * right_coefficient;
    }
  }
  return result;
}

Coefficients number(double value) { return {{{0, 0}, value}}; }

struct Expander {
  const Value* x;
  const Value* g;
  std::vector<const Node*> nodes;

  std::optional<Coefficients> expand(const Value* value, int depth) {
    if (value == x) return Coefficients{{{1, 0}, 1}};
    if (value == g) return Coefficients{{{0, 1}, 1}};
    if (const auto element = single_element(value); element && does_not_widen(value, x)) return number(*element);
    const Node* node = value->producer();
    if (depth == kDeepest || !is_arithmetic(node)) return std::nullopt;
    nodes.push_back(node);
    const auto left = expand(node->input(0), depth + 1);
    if (!left) return std::nullopt;
    if (node->is(op::Neg)) return times(*left, number(-1));
    const auto right = expand(node->input(1), depth + 1);
    if (!right) return std::nullopt;

    if (node->is(op::Add)) return sum(*left, *right);
    if (node->is(op::Sub)) return sum(*left, times(*right, number(-1)));
    if (node->is(op::Mul)) return times(*left, *right);
    const auto constant = single_element(node->input(1));
    if (node->is(op::Div) && constant) return times(*left, number(1 / *constant));
    if (node->is(op::Pow) && constant == 3) return times(*left, times(*left, *left));
    return std::nullopt;
  }
};

}  // namespace

bool Expansion::is(const Coefficients& wanted, DType dtype) const {
  // A coefficient may be the product of a few rounded constants.
  const double tolerance = 2 * epsilon_of(dtype);
  return std::ranges::equal(coefficients, wanted, [&](const auto& found, const auto& term) {
    return found.first == term.first && std::fabs(found.second - term.second) <= tolerance * std::fabs(term.second);
  });
}

std::optional<Expansion> expand(Value* value, const Value* x, const Value* g) {
  Expander expander{x, g};
  const auto coefficients = expander.expand(value, 0);
  if (!coefficients) return std::nullopt;
  return Expansion{*coefficients, std::move(expander.nodes)};
}

Values arithmetic_sources(Value* value) {
  Values sources{value};
  for (size_t next = 0; next < sources.size() && sources.size() < kMostSources; ++next) {
    if (!is_arithmetic(sources[next]->producer())) continue;
    for (Value* operand : sources[next]->producer()->inputs()) {
      if (operand->constant() == nullptr && std::ranges::count(sources, operand) == 0) sources.push_back(operand);
    }
  }
  return sources;
}

}  // namespace cleave
