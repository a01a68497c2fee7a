#include "ops/inference.h"

#include <algorithm>

namespace cleave {

Types infer_like_input(const Node& node) { return with_shape(node, node.input(0)->type().shape); }

Types with_shape(const Node& node, std::optional<Shape> shape) {
  return {Type{node.input(0)->dtype(), std::move(shape)}};
}

Types with_input_rank(const Node& node) {
  const Value* input = node.input(0);
  return {input->has_shape() ? Type::with_rank(input->dtype(), input->rank()) : Type{input->dtype()}};
}

void normalise_axis_attribute(const Node& node, Attributes& attributes) {
  if (!node.input(0)->has_shape()) return;
  attributes.set({attr::kAxis, normalise_axis(attributes.get(attr::kAxis), node.input(0)->rank())});
}

Dim as_size(Dim element) {
  if (element.upper_bound() < 0) fail("the size {} is negative", element);
  return element.is_symbol() && element.lower_bound() < 0 ? Dim::unknown() : element;
}

Dim unify(Dim a, Dim b, std::string_view what) {
  if (a.is_constant() && b.is_constant() && a != b) fail("{} differ: {} and {}", what, a, b);
  if (a.is_constant() || b.is_constant()) return a.is_constant() ? a : b;
  if (a.has_unknown_since(0) != b.has_unknown_since(0)) return a.has_unknown_since(0) ? b : a;
  // PyTorch's exporter does the same, and writes the targets of later Reshapes in terms of that size.
  return a;
}

Type with_contents(Type type, std::vector<Dim> contents) {
  if (!type.shape || !can_track_contents(type.dtype, *type.shape)) return type;
  if (product(*type.shape) != std::ssize(contents)) return type;
  // A computed size is taken to fit in int32; a constant is checked, and an arbitrary integer may not.
  const auto fits = [](Dim element) {
    if (element.is_constant()) return element.value() == static_cast<int32_t>(element.value());
    return std::ranges::all_of(element.symbols(), [](Dim symbol) { return symbol.lower_bound() >= 0; });
  };
  if (type.dtype == DType::kI32 && !std::ranges::all_of(contents, fits)) return type;
  type.contents = std::move(contents);
  return type;
}

std::vector<Dim> broadcast_contents(const std::vector<Dim>& contents, const Ints& from, const Ints& to) {
  Ints shape(to.size() - from.size(), 1);
  shape.insert(shape.end(), from.begin(), from.end());
  std::vector<Dim> result = contents;
  if (product(to) == 0) return {};
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    if (shape[axis] == to[axis]) continue;
    result = gather_contents(result, shape, axis, Ints(to[axis], 0));
    shape[axis] = to[axis];
  }
  return result;
}

std::vector<Dim> gather_contents(const std::vector<Dim>& contents, const Ints& shape, int64_t axis,
                                 const Ints& indices) {
  if (contents.empty()) return {};
  const int64_t outer = product(std::span(shape).first(axis));
  const int64_t inner = product(std::span(shape).subspan(axis + 1));
  std::vector<Dim> result;
  for (int64_t row = 0; row < outer; ++row) {
    for (const int64_t index : indices) {
      const auto first = contents.begin() + (row * shape[axis] + index) * inner;
      result.insert(result.end(), first, first + inner);
    }
  }
  return result;
}

}  // namespace cleave
