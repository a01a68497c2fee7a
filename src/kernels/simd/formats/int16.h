// Turns floats into the operands of 16-bit products.
//
// A run of n floats is scaled to an L2 norm of 32,700 - sqrt(n) / 2. Rounding moves each element by at most 1/2, so the
// norm by at most sqrt(n) / 2, and the float sum of squares is right to 0.1%. So the integers' norm is under 32,767,
// and no element leaves int16. Stored weights have columns of norm at most 65,400. By Cauchy and Schwarz no sum of
// products, nor any part of one, then reaches 32,767 * 65,400, which is below 2^31.
//
// A run that holds an infinity or a NaN gets the scale NaN. One whose elements are all below 1e-30 loses digits.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low half of each word.
HWY_INLINE hn::Vec<Shorts> rounded(Vector x, Vector factor) {
  return hn::BitCast(Shorts(), hn::MulAdd(x, factor, splat(0x1.8p23F)));
}

// The floats of both vectors in order, times `factor`, as integers.
HWY_INLINE hn::Vec<Shorts> to_pairs(Vector first, Vector second, Vector factor) {
  return hn::ConcatEven(Shorts(), rounded(second, factor), rounded(first, factor));
}

// The first and the second integer of each pair, times 65,536.
HWY_INLINE Vector first_of_pairs(IntegerVector pairs) { return hn::ConvertTo(Floats(), hn::ShiftLeft<16>(pairs)); }
HWY_INLINE Vector second_of_pairs(IntegerVector pairs) {
  return hn::ConvertTo(Floats(), hn::And(pairs, hn::Set(Integers(), -65536)));
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
