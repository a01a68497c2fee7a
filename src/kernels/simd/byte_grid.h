// Rounds floats to a ByteGrid, as QuantizeLinear does.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// x / scale, wherever that is small enough to matter for a byte. A division takes five times as long as a product with
// one step of Newton's method, which rounds to the same float. Far outside the grid the product is kept, so that an
// infinity does not become NaN.
HWY_INLINE Vector in_steps_of(Vector x, float scale, float inverse) {
  if constexpr (HWY_NATIVE_FMA == 0) return hn::Div(x, splat(scale));
  const Vector estimate = hn::Mul(x, splat(inverse));
  const Vector refined = mul_add(inverse, hn::NegMulAdd(estimate, splat(scale), x), estimate);
  return hn::IfThenElse(hn::Lt(hn::Abs(estimate), splat(1024)), refined, estimate);
}

// Stores some rows, and up to OutputBlock::kFinishedColumns columns, of a product's output. The sums lack their bias,
// and start at those rows and columns.
void store_as_bytes(const Linear& work, Rows sums, Range rows, Range columns);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
