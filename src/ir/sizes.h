// The shapes that a value may have.
#pragma once

#include "ir/type.h"

namespace cleave {

// Throws Error for too many axes, a negative size, or fixed sizes whose product overflows.
inline void check_sizes(const Type& type) {
  if (!type.shape) return;
  Ints fixed;
  for (const Dim size : *type.shape) fixed.push_back(size.constant().value_or(1));
  byte_size_of(DType::kU8, fixed);
}

}  // namespace cleave
