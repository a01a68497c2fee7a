#include "analysis/reshaping.h"

#include <algorithm>

namespace cleave {
namespace {

// The sizes that are not 0 whenever `node` runs, because its shape has -1 beside them.
Shape sizes_beside_inferred_one(const Node* node) {
  if (node == nullptr || !node->is(op::Reshape) || !node->input(1)->type().contents) return {};
  const std::vector<Dim>& entries = *node->input(1)->type().contents;
  const auto inferred = std::ranges::find(entries, Dim(-1));
  if (inferred == entries.end()) return {};
  Shape sizes = node->output()->shape();
  sizes.erase(sizes.begin() + (inferred - entries.begin()));
  return sizes;
}

// The axes of `longer` to drop for `shorter`, if they are all of size 1.
std::optional<Ints> extra_unit_axes(const Shape& shorter, const Shape& longer) {
  Ints extra;
  size_t matched = 0;
  for (int64_t axis = 0; axis < std::ssize(longer); ++axis) {
    if (matched < shorter.size() && shorter[matched] == longer[axis]) {
      ++matched;
    } else if (longer[axis] == 1) {
      extra.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return matched == shorter.size() ? std::optional(extra) : std::nullopt;
}

std::optional<int64_t> flatten_axis(std::span<const Dim> from, const Shape& to) {
  for (int64_t axis = 0; to.size() == 2 && axis <= std::ssize(from); ++axis) {
    if (product(from.first(axis)) == to[0] && product(from.subspan(axis)) == to[1]) return axis;
  }
  return std::nullopt;
}

}  // namespace

bool only_reshapes(const Node& node) {
  if (node.has(kReshapes)) return true;
  if (!(node.is(op::Transpose) || node.is(op::Expand)) || !have_shapes({node.input(0), node.output()})) return false;
  const Shape& from = node.input(0)->shape();
  if (node.is(op::Expand))
    return extra_unit_axes(from, node.output()->shape()) && product(from) != 0 &&
           std::equal(from.rbegin(), from.rend(), node.output()->shape().rbegin());
  Ints moved = node.get(attr::kPerm);
  std::erase_if(moved, [&](int64_t axis) { return from[axis] == 1; });
  return std::ranges::is_sorted(moved);
}

Value* before_reshapes(Value* value) {
  while (value->producer() != nullptr && value->producer()->has(kReshapes)) value = value->producer()->input(0);
  return value;
}

Value* before_reshapes_and_expands(Value* value) {
  while (value->producer() != nullptr && (value->producer()->has(kReshapes) || value->producer()->is(op::Expand)))
    value = value->producer()->input(0);
  return value;
}

std::optional<Ints> constant_reshape_target(const Shape& from, const Shape& to, const Node* original) {
  const Shape never_zero = sizes_beside_inferred_one(original);
  Ints target;
  bool may_copy_zero = false;
  for (const Dim size : to) {
    const size_t axis = target.size();
    if (size.is_constant() && size.value() > 0) {
      target.push_back(size.value());
    } else if (axis < from.size() && from[axis] == size) {
      target.push_back(0);
      may_copy_zero |= size.lower_bound() <= 0 && std::ranges::find(never_zero, size) == never_zero.end();
    } else {
      target.push_back(-1);
    }
  }
  const auto inferred = std::ranges::count(target, -1);
  return inferred == 0 || (inferred == 1 && !may_copy_zero) ? std::optional(target) : std::nullopt;
}

Value* add_reshape(Builder& builder, Value* x, const Shape& to, const Node* original) {
  const Shape from = x->has_shape() ? x->shape() : Shape{};
  if (x->has_shape() && from == to) return x;
  if (const auto target = constant_reshape_target(from, to, original)) {
    return builder.add(op::Reshape, {x, builder.ints(*target)});
  }
  if (x->has_shape()) {
    if (const auto axes = extra_unit_axes(from, to)) return builder.add(op::Unsqueeze, {x, builder.ints(*axes)});
    if (const auto axes = extra_unit_axes(to, from)) return builder.add(op::Squeeze, {x, builder.ints(*axes)});
    if (const auto axis = flatten_axis(from, to)) return builder.add(op::Flatten, {x}, {{attr::kAxis, *axis}});
  }
  const auto sizes = to_ints(to);
  return sizes ? builder.add(op::Reshape, {x, builder.ints(*sizes)}, {{attr::kAllowzero, true}}) : nullptr;
}

}  // namespace cleave
