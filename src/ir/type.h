// What is known of a value before the model runs.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "sym/dim.h"
#include "tensor/tensor.h"

namespace cleave {

struct Type {
  // The most elements for which `contents` is tracked.
  static constexpr int64_t kMostContents = 64;

  DType dtype = DType::kUnknown;
  // Empty when even the rank is unknown.
  std::optional<Shape> shape;
  // The elements of a small int64, int32 or bool tensor, row-major. This is how shape arithmetic is followed.
  std::optional<std::vector<Dim>> contents;
  // For a sequence, map or optional: its ONNX TypeProto, serialised. `dtype` is then kUnknown.
  std::string container;

  static Type of(const Tensor& tensor);
  static Type with_rank(DType dtype, int64_t rank);

  bool operator==(const Type&) const = default;
};

bool can_track_contents(DType dtype, const Shape& shape);

// Two descriptions of one value, combined. `newer` wins, except where it is vaguer or only has an unknown that was
// made after `mark`: keeping the older unknown keeps the equalities that were proved with it.
Type refine(const Type& older, const Type& newer, uint64_t mark);

// True if no value can have both types.
bool contradicts(const Type& a, const Type& b);

// "f32[B,T,40]"; "f32[*]" for an unknown rank.
std::string format_as(const Type& type);

}  // namespace cleave

template <>
struct fmt::formatter<cleave::Type> : cleave::TextFormatter {};
