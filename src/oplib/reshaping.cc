#include "oplib/reshaping.h"

#include <algorithm>

namespace cleave::oplib {
namespace {

namespace stored = abi::chain;

Ints read_list(const Invocation& call, bool is_required) {
  const InputOf<int64_t> list = call.input(stored::kShapeOrAxes, is_required);
  if (!list.is_present) return {};
  if (list.shape.size() > 1) list.reject("at most one axis");
  return {list.data, list.data + list.count()};
}

int64_t product_of_nonzeros(Ints sizes) {
  std::ranges::replace(sizes, 0, 1);
  return product(sizes);
}

Ints reshaped(const Ints& from, const Ints& wanted, bool allows_zero) {
  const auto refuse = [&] { fail("cannot reshape " + to_string(from) + " to " + to_string(wanted)); };
  Ints shape = wanted;
  int64_t* inferred = nullptr;
  int64_t nonzero_sizes = 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    int64_t& size = shape[axis];
    if (size == -1 && inferred == nullptr) {
      inferred = &size;
      continue;
    }
    if (size == 0 && !allows_zero) size = axis < from.size() ? from[axis] : -1;
    if (size < 0 || __builtin_mul_overflow(nonzero_sizes, std::max<int64_t>(size, 1), &nonzero_sizes)) refuse();
  }
  int64_t others = std::ranges::count(shape, 0) > 0 ? 0 : nonzero_sizes;
  int64_t count = product(from);
  if (inferred == nullptr) {
    if (others != count) refuse();
    return shape;
  }
  // The standard forbids -1 beside a size of 0, but PyTorch writes it, and ONNX Runtime leaves the zeros out.
  if (allows_zero && others == 0 && count == 0) {
    others = nonzero_sizes;
    count = product_of_nonzeros(from);
  }
  if (others == 0 || count % others != 0) refuse();
  *inferred = count / others;
  return shape;
}

Ints flattened(const Ints& from, int64_t axis) {
  const int64_t rank = std::ssize(from);
  if (axis < -rank || axis > rank) fail("cannot flatten " + to_string(from) + " at axis " + std::to_string(axis));
  const auto cut = from.begin() + (axis < 0 ? axis + rank : axis);
  return {product({from.begin(), cut}), product({cut, from.end()})};
}

// In rising order, and counted from the front.
Ints sorted_axes(const Ints& given, int64_t rank) {
  Ints axes;
  for (const int64_t axis : given) {
    if (axis < -rank || axis >= rank) fail("the axes " + to_string(given) + " are out of range");
    axes.push_back(axis < 0 ? axis + rank : axis);
  }
  std::ranges::sort(axes);
  return axes;
}

Ints squeezed(const Ints& from, const Ints& given) {
  const Ints axes = sorted_axes(given, std::ssize(from));
  Ints shape;
  for (int64_t axis = 0; axis < std::ssize(from); ++axis) {
    const bool is_removed = axes.empty() ? from[axis] == 1 : std::ranges::binary_search(axes, axis);
    if (is_removed && from[axis] != 1) fail("axis " + std::to_string(axis) + " of " + to_string(from) + " is not 1");
    if (!is_removed) shape.push_back(from[axis]);
  }
  return shape;
}

Ints unsqueezed(const Ints& from, const Ints& given) {
  const Ints axes = sorted_axes(given, std::ssize(from) + std::ssize(given));
  if (std::ranges::adjacent_find(axes) != axes.end()) fail("the axes " + to_string(given) + " repeat");
  Ints shape = from;
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return shape;
}

}  // namespace

std::optional<Reshaping> Reshaping::of(std::string_view name, const Attributes& attributes) {
  const auto* found = std::ranges::find(stored::kViews, name);
  if (found == stored::kViews.end()) return std::nullopt;
  return Reshaping(static_cast<Kind>(found - stored::kViews.begin()), attributes);
}

Reshaping::Reshaping(Kind kind, const Attributes& attributes)
    : kind_(kind), allows_zero_(attributes.get(stored::kAllowZero)), axis_(attributes.get(stored::kFlattenAxis)) {}

Ints Reshaping::apply(const Invocation& call, const Ints& from) const {
  if (kind_ == kFlatten) return flattened(from, axis_);
  const Ints list = read_list(call, /*is_required=*/kind_ != kSqueeze);
  if (kind_ == kReshape) return reshaped(from, list, allows_zero_);
  return kind_ == kSqueeze ? squeezed(from, list) : unsqueezed(from, list);
}

}  // namespace cleave::oplib
