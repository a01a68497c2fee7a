#include "analysis/view.h"

#include <algorithm>

#include "ops/ops.h"

namespace cleave {

View::View(const Shape& shape) : axes_(shape.size()) {
  Dim stride = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] != 1) axes_[axis] = {{shape[axis], stride}};
    stride = stride * shape[axis];
  }
}

View View::transposed(const Ints& perm) const {
  View result;
  result.axes_ = pick(axes_, perm);
  return result;
}

View::Parts View::merged_parts() const {
  Parts merged;
  for (const Parts& parts : axes_) {
    for (const Part& part : parts) {
      if (!merged.empty() && merged.back().stride == part.stride * part.size) {
        merged.back() = {merged.back().size * part.size, part.stride};
      } else {
        merged.push_back(part);
      }
    }
  }
  return merged;
}

std::optional<View> View::reshaped(const Shape& shape) const {
  Parts rest = merged_parts();
  View result;
  result.axes_.resize(shape.size());
  for (size_t axis = shape.size(); axis-- > 0;) {
    Parts& parts = result.axes_[axis];
    for (Dim wanted = shape[axis]; wanted != 1;) {
      if (rest.empty()) return std::nullopt;
      const Part last = rest.back();
      rest.pop_back();
      if (const auto more = exact_div(wanted, last.size)) {
        parts.insert(parts.begin(), last);
        wanted = *more;
      } else if (const auto left_over = exact_div(last.size, wanted)) {
        parts.insert(parts.begin(), {wanted, last.stride});
        rest.push_back({*left_over, last.stride * wanted});
        wanted = 1;
      } else {
        return std::nullopt;
      }
    }
  }
  return rest.empty() ? std::optional(result) : std::nullopt;
}

std::optional<View> View::expanded(const Shape& shape) const {
  View result = *this;
  result.axes_.insert(result.axes_.begin(), shape.size() - axes_.size(), {});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim size = 1;
    for (const Part& part : result.axes_[axis]) size = size * part.size;
    if (size == shape[axis]) continue;
    if (size != 1) return std::nullopt;
    result.axes_[axis] = {{shape[axis], 0}};
  }
  return result;
}

std::optional<View> View::through(const Node& node) const {
  if (!moves_elements(node)) return std::nullopt;
  if (node.is(op::Transpose)) return transposed(node.get(attr::kPerm));
  return node.is(op::Expand) ? expanded(node.output()->shape()) : reshaped(node.output()->shape());
}

int64_t View::repeats(size_t axis) const {
  const Parts& parts = axes_[axis];
  return !parts.empty() && parts.back().stride == 0 ? parts.back().size.constant().value_or(1) : 1;
}

View View::without_repeats(size_t axis) const {
  View result = *this;
  if (repeats(axis) != 1) result.axes_[axis].pop_back();
  return result;
}

std::optional<Dim> View::innermost_part(size_t axis) const {
  return axes_[axis].size() > 1 ? std::optional(axes_[axis].back().size) : std::nullopt;
}

Ints View::axes_in_source_order() const {
  // Each stride is a multiple of all smaller ones, so any sizes above 1 put them in the same order.
  const auto stride_of = [&](int64_t axis) {
    if (axes_[axis].empty()) return INT64_MAX;
    return axes_[axis].back().stride.substitute([](Dim) { return Dim(kTypicalSize); }).constant().value_or(INT64_MAX);
  };
  Ints axes = iota(0, std::ssize(axes_));
  std::ranges::stable_sort(axes, std::greater(), stride_of);
  return axes;
}

bool View::is_dense() const {
  const Parts parts = merged_parts();
  return parts.empty() || (parts.size() == 1 && parts.front().stride == 1);
}

bool moves_elements(const Node& node) {
  const bool is_move = node.has(kReshapes) || node.is(op::Transpose) || node.is(op::Expand);
  return is_move && node.input(0)->has_shape() && node.output()->has_shape();
}

double typical_count(const Shape& shape) {
  double count = 1;
  for (const Dim size : shape) count *= static_cast<double>(size.constant().value_or(kTypicalSize));
  return count;
}

}  // namespace cleave
