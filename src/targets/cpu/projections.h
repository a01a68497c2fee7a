// The kernels read a piece of a packed projection where it lies, so the Split need not copy it.
#pragma once

#include "analysis/pieces.h"
#include "ops/ops.h"

namespace cleave {

// Columns from `offset` on of a wider tensor.
struct Columns {
  Value* tensor;
  int64_t offset;
};

inline Columns in_place(Value* tensor) {
  const bool is_split = tensor->produced_by(op::Split) != nullptr && tensor->rank() == 3;
  const auto piece = is_split ? piece_of(tensor, 2) : std::nullopt;
  return piece && piece->begin.is_constant() ? Columns{piece->whole, piece->begin.value()} : Columns{tensor, 0};
}

}  // namespace cleave
