#include "targets/htp/integer_ranges.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ops/ops.h"

namespace cleave::htp {
namespace {

constexpr int kDeepestSearch = 64;
constexpr double kUnbounded = 0x1p63;

double count_of(const Value& value) {
  return value.has_shape() ? static_cast<double>(product(value.shape()).upper_bound()) : kUnbounded;
}

}  // namespace

bool IntegerRanges::fits_32_bits(const Value& value) {
  const Range range = range_of(value, 0);
  return range.low >= INT32_MIN && range.high <= INT32_MAX;
}

// A model that runs at all has its indices within their tables.
IntegerRanges::Range IntegerRanges::range_as_index(const Value& value, int depth) {
  double bound = kUnbounded;
  for (const auto& [user, index] : value.uses()) {
    if (&user->graph() != value.graph()) continue;
    const bool indexes = (index == 1 && is_one_of(*user, {&op::Gather, &op::GatherElements, &op::GatherND,
                                                          &op::ScatterND, &op::ScatterElements}));
    if (indexes) bound = std::min(bound, count_of(*user->input(0)));
    const bool keeps_all = (index == 0 && (user->has(kReshapes) || user->is(op::Transpose))) || user->is(op::Concat);
    if (keeps_all && depth < kDeepestSearch) bound = std::min(bound, range_as_index(*user->output(), depth + 8).high);
  }
  return {-bound, bound};
}

IntegerRanges::Range IntegerRanges::range_of(const Value& value, int depth) {
  if (const auto found = known_.find(&value); found != known_.end()) return found->second;
  if (value.dtype() == DType::kBool) return {0, 1};
  if (!is_integer(value.dtype()) || depth > kDeepestSearch) return {-kUnbounded, kUnbounded};
  if (const Tensor* tensor = value.constant()) {
    std::vector<double> elements = tensor->to_doubles();
    if (elements.empty()) elements.push_back(0);
    return known_[&value] = {std::ranges::min(elements), std::ranges::max(elements)};
  }
  const double most = std::ldexp(1, bit_width(value.dtype()) - (is_signed_integer(value.dtype()) ? 1 : 0));
  Range range{is_signed_integer(value.dtype()) ? -most : 0, most - 1};
  if (value.producer() != nullptr) {
    // What may pass the type's range wraps, and can then be anything.
    const Range computed = computed_range(*value.producer(), value.output_index(), depth + 1);
    if (computed.low >= range.low && computed.high <= range.high) range = computed;
  }
  const Range as_index = range_as_index(value, 0);
  return known_[&value] = {std::max(range.low, as_index.low), std::min(range.high, as_index.high)};
}

IntegerRanges::Range IntegerRanges::computed_range(const Node& node, size_t output, int depth) {
  if (is_one_of(node, {&op::ArgMax, &op::ArgMin}) || (node.is(op::TopK) && output == 1))
    return {0, count_of(*node.input(0))};
  if (node.has(kOpaque) || node.input(0) == nullptr) return {-kUnbounded, kUnbounded};
  const Range a = range_of(*node.input(node.is(op::Where) ? 1 : 0), depth);
  const double magnitude = std::max(-a.low, a.high);
  if (node.has(kReshapes) ||
      is_one_of(node, {&op::Cast, &op::Identity, &op::Transpose, &op::Gather, &op::GatherElements, &op::GatherND,
                       &op::Slice, &op::Split, &op::Expand, &op::Tile, &op::ReduceMax, &op::ReduceMin, &op::TopK})) {
    return a;
  }
  if (is_one_of(node, {&op::Abs, &op::Neg, &op::Div})) return {-magnitude, magnitude};
  if (is_one_of(node, {&op::ReduceSum, &op::CumSum})) {
    return {std::min(a.low, 0.0) * count_of(*node.input(0)), std::max(a.high, 0.0) * count_of(*node.input(0))};
  }
  if (is_one_of(node, {&op::Concat, &op::Where, &op::Min, &op::Max, &op::Clip, &op::Range})) {
    Range hull = a;
    for (const Value* input : std::span(node.inputs()).subspan(1)) {
      const Range other = input != nullptr ? range_of(*input, depth) : hull;
      hull = {std::min(hull.low, other.low), std::max(hull.high, other.high)};
    }
    return hull;
  }
  if (!is_one_of(node, {&op::Add, &op::Sub, &op::Mul, &op::Mod})) return {-kUnbounded, kUnbounded};
  const Range b = range_of(*node.input(1), depth);
  if (node.is(op::Add)) return {a.low + b.low, a.high + b.high};
  if (node.is(op::Sub)) return {a.low - b.high, a.high - b.low};
  if (node.is(op::Mod)) return {std::min(b.low, -b.high), std::max(b.high, -b.low)};
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high};
}

}  // namespace cleave::htp
