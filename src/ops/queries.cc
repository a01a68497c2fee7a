#include "ops/queries.h"

#include <algorithm>

#include "base/error.h"
#include "ir/graph.h"
#include "ops/ops.h"

namespace cleave {
namespace {

// Exporters spell "to the end" in many ways. No axis is this long.
constexpr int64_t kBeyondAnySize = INT64_MAX / 4;

// Counts a negative index from the end, and clamps it.
Dim resolve_index(Dim index, Dim size, Dim lowest, Dim highest) {
  if (index.lower_bound() >= kBeyondAnySize) return highest;
  if (index.upper_bound() <= -kBeyondAnySize) return lowest;
  if (index.lower_bound() >= 0) return min(index, highest);
  if (index.upper_bound() < 0) return min(max(index + size, lowest), highest);
  return Dim::unknown_integer();
}

}  // namespace

std::optional<Ints> known_ints(const Value* value) {
  if (value == nullptr) return std::nullopt;
  if (const auto& contents = value->type().contents) return to_ints(*contents);
  if (value->constant() != nullptr && is_integer(value->dtype())) return value->constant()->to_ints();
  return std::nullopt;
}

std::optional<std::vector<Dim>> elements_or_unknowns(const Value* value) {
  if (value == nullptr || !value->has_shape()) return std::nullopt;
  if (value->type().contents) return value->type().contents;
  if (!can_track_contents(DType::kI64, value->shape())) return std::nullopt;
  std::vector<Dim> elements(product(value->shape()).value());
  std::ranges::generate(elements, Dim::unknown_integer);
  return elements;
}

std::optional<double> single_element(const Value* value) {
  const Tensor* tensor = value != nullptr ? value->constant() : nullptr;
  if (tensor == nullptr || tensor->count() != 1 || !is_numeric(tensor->dtype())) return std::nullopt;
  return tensor->to_doubles().front();
}

bool is_filled_with(const Value* value, double element) {
  const Tensor* tensor = value != nullptr ? value->constant() : nullptr;
  if (tensor == nullptr || !is_numeric(tensor->dtype())) return false;
  // In pieces, so that an ordinary weight is refused after its first page.
  constexpr int64_t kPiece = 256;
  const Bytes bytes = tensor->bytes();
  const int64_t width = bit_width(tensor->dtype()) / 8;
  for (int64_t first = 0; first < tensor->count(); first += kPiece) {
    const int64_t count = std::min(kPiece, tensor->count() - first);
    const Tensor piece(tensor->dtype(), {count}, bytes.slice(first * width, count * width));
    if (std::ranges::count(piece.to_doubles(), element) != count) return false;
  }
  return true;
}

bool have_shapes(const Values& values) {
  return std::ranges::all_of(values, [](const Value* value) { return value == nullptr || value->has_shape(); });
}

bool have_same_shape(const Value* a, const Value* b) {
  return a != nullptr && b != nullptr && a->has_shape() && a->type().shape == b->type().shape;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  try {
    for (size_t i = 1; i <= std::min(a.size(), b.size()); ++i) {
      result[result.size() - i] = broadcast(a[a.size() - i], b[b.size() - i]);
    }
  } catch (const Error&) {
    fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return result;
}

bool broadcasts_into(const Shape& from, const Shape& to) {
  if (from.size() > to.size()) return false;
  return std::equal(from.rbegin(), from.rend(), to.rbegin(), [](Dim a, Dim b) { return a == 1 || a == b; });
}

Ints normalise_axes(Ints axes, int64_t rank) {
  for (int64_t& axis : axes) axis = normalise_axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

std::optional<Ints> reduced_axes(const Node& node) {
  const auto axes = node.input(1) != nullptr ? known_ints(node.input(1)) : Ints{};
  if (!axes || !node.input(0)->has_shape()) return std::nullopt;
  const int64_t rank = node.input(0)->rank();
  if (axes->empty() && !node.get(attr::kNoopWithEmptyAxes)) return iota(0, rank);
  return normalise_axes(*axes, rank);
}

std::optional<std::vector<SlicedAxis>> sliced_axes(const Node& slice) {
  const auto starts = elements_or_unknowns(slice.input(1));
  const auto ends = elements_or_unknowns(slice.input(2));
  if (!starts || !ends || !slice.input(0)->has_shape()) return std::nullopt;
  const size_t count = starts->size();
  const auto axes = slice.input(3) != nullptr ? known_ints(slice.input(3)) : iota(0, std::ssize(*starts));
  const auto steps = slice.input(4) != nullptr ? known_ints(slice.input(4)) : Ints(count, 1);
  if (!axes || !steps) return std::nullopt;
  if (ends->size() != count || axes->size() != count || steps->size() != count) {
    fail("starts, ends, axes and steps differ in length");
  }
  if (contains(*steps, 0)) fail("a step is 0");
  const int64_t rank = slice.input(0)->rank();
  if (normalise_axes(*axes, rank).size() != count) fail("the axes {} repeat", to_string(*axes));

  std::vector<SlicedAxis> result;
  for (size_t i = 0; i < count; ++i) {
    const int64_t step = std::clamp((*steps)[i], -kBeyondAnySize, kBeyondAnySize);
    result.push_back({normalise_axis((*axes)[i], rank), (*starts)[i], (*ends)[i], step});
  }
  return result;
}

SliceRange resolve(const SlicedAxis& slice, Dim size) {
  // ONNX Runtime also reads the largest int32 as "to the end", and does so whichever way the slice runs.
  const bool to_the_end = slice.end == INT32_MAX || slice.end == INT64_MAX;
  if (slice.step > 0) {
    const Dim first = resolve_index(slice.start, size, 0, size);
    const Dim end = to_the_end ? size : resolve_index(slice.end, size, 0, size);
    return {first, ceil_div(max(end - first, 0), slice.step)};
  }
  // Backwards, that reading differs from the specification's, so nothing is claimed.
  if (to_the_end) return {Dim::unknown_integer(), Dim::unknown()};
  const Dim first = resolve_index(slice.start, size, 0, size - 1);
  const Dim end = resolve_index(slice.end, size, -1, size - 1);
  return {first, ceil_div(max(first - end, 0), -slice.step)};
}

std::optional<std::vector<Dim>> pad_amounts(const Node& pad) {
  const auto given = elements_or_unknowns(pad.input(1));
  if (!given || !pad.input(0)->has_shape()) return std::nullopt;
  const int64_t rank = pad.input(0)->rank();
  const auto axes = pad.input(3) != nullptr ? known_ints(pad.input(3)) : iota(0, rank);
  if (!axes) return std::nullopt;
  if (given->size() != 2 * axes->size()) fail("there are {} pads for {} axes", given->size(), axes->size());
  std::vector<Dim> amounts(2 * rank);
  for (size_t i = 0; i < axes->size(); ++i) {
    const int64_t axis = normalise_axis((*axes)[i], rank);
    amounts[axis] = (*given)[i];
    amounts[rank + axis] = (*given)[axes->size() + i];
  }
  return amounts;
}

bool is_random(const Node& node) {
  if (node.is(op::Dropout)) return node.input(2) != nullptr && known_ints(node.input(2)) != Ints{0};
  return node.has(kRandom);
}

bool is_unpredictable(const Node& node) {
  if (node.has(kOpaque) || is_random(node)) return true;
  for (const Subgraph& subgraph : node.subgraphs()) {
    for (const Node& inner : *subgraph.graph) {
      if (is_unpredictable(inner)) return true;
    }
  }
  return false;
}

}  // namespace cleave
