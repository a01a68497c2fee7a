#include "ir/type.h"

#include <algorithm>
#include "base/limits.h"

#include "base/error.h"

namespace cleave {
namespace {

using Dims = std::optional<std::vector<Dim>>;

Dims refine_dims(const Dims& older, const Dims& newer, uint64_t mark) {
  if (!older || !newer) return newer ? newer : older;
  if (older->size() != newer->size()) return newer;
  std::vector<Dim> result = *newer;
  for (size_t i = 0; i < result.size(); ++i) {
    const bool is_vaguer = (*older)[i].is_constant() && !result[i].is_constant();
    if (is_vaguer || result[i].has_unknown_since(mark)) result[i] = (*older)[i];
  }
  return result;
}

}  // namespace

bool can_track_contents(DType dtype, const Shape& shape) {
  if (dtype != DType::kI64 && dtype != DType::kI32 && dtype != DType::kBool) return false;
  // Each size too: an empty tensor may have another axis of any length.
  const auto is_short = [](Dim size) { return size.lower_bound() >= 0 && size.upper_bound() <= Type::kMostContents; };
  if (!to_ints(shape) || !std::ranges::all_of(shape, is_short)) return false;
  const Dim count = product(shape);
  return count.is_constant() && count.value() <= Type::kMostContents;
}

Type Type::of(const Tensor& tensor) {
  Type type{tensor.dtype(), to_shape(tensor.shape())};
  if (can_track_contents(type.dtype, *type.shape)) type.contents = to_shape(tensor.to_ints());
  return type;
}

Type Type::with_rank(DType dtype, int64_t rank) {
  if (rank > kMostAxes) throw_decline("a tensor has {} axes, and the limit is {}", rank, kMostAxes);
  Shape shape;
  for (int64_t axis = 0; axis < rank; ++axis) shape.push_back(Dim::unknown());
  return {dtype, shape};
}

Type refine(const Type& older, const Type& newer, uint64_t mark) {
  return {.dtype = newer.dtype == DType::kUnknown ? older.dtype : newer.dtype,
          .shape = refine_dims(older.shape, newer.shape, mark),
          .contents = refine_dims(older.contents, newer.contents, mark),
          .container = newer.container.empty() ? older.container : newer.container};
}

bool contradicts(const Type& a, const Type& b) {
  if (a.dtype != DType::kUnknown && b.dtype != DType::kUnknown && a.dtype != b.dtype) return true;
  if (!a.shape || !b.shape) return false;
  if (a.shape->size() != b.shape->size()) return true;
  for (size_t axis = 0; axis < a.shape->size(); ++axis) {
    const Dim left = (*a.shape)[axis];
    const Dim right = (*b.shape)[axis];
    if (left.is_constant() && right.is_constant() && left != right) return true;
  }
  return false;
}

std::string format_as(const Type& type) {
  if (!type.container.empty()) return "container";
  return format("{}{}", type.dtype, type.shape ? to_string(*type.shape) : "[*]");
}

}  // namespace cleave
