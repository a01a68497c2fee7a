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

// The floats' worth of room that `count` operands take.
constexpr int64_t room_for(int64_t count, Arithmetic arithmetic) {
  return arithmetic == Arithmetic::kFloat ? count : ceil_div(count, 2);
}

using Shorts = hn::Repartition<int16_t, Floats>;

// Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low half of each word.
HWY_INLINE hn::Vec<Shorts> rounded(Vector x, Vector factor) {
  return hn::BitCast(Shorts(), hn::MulAdd(x, factor, splat(0x1.8p23F)));
}

// The floats of both vectors in order, times `factor`, as integers.
HWY_INLINE hn::Vec<Shorts> to_pairs(Vector first, Vector second, Vector factor) {
  return hn::ConcatEven(Shorts(), rounded(second, factor), rounded(first, factor));
}

// The first and the second integer of each pair, times 65,536.
HWY_INLINE Vector first_of_pairs(Vector pairs) {
  return hn::ConvertTo(Floats(), hn::ShiftLeft<16>(hn::BitCast(hn::RebindToSigned<Floats>(), pairs)));
}
HWY_INLINE Vector second_of_pairs(Vector pairs) {
  const hn::RebindToSigned<Floats> words;
  return hn::ConvertTo(Floats(), hn::And(hn::BitCast(words, pairs), hn::Set(words, -65536)));
}

// Writes rows of `count` floats as pairs, with zeros up to a whole vector, and each one's scale to its row of `scales`.
// It reads each row twice, so a row should fit the level 1 cache.
void narrow_rows(Rows from, int64_t rows, int64_t count, MutableRows pairs, MutableRows scales);

// The same for the columns of a panel [depth, kPanel], which becomes [ceil(depth / 2), kPanel] and kPanel scales.
void narrow_panel(const float* from, int64_t depth, float* pairs, float* scales);

// The reverse, for stored weights: `panels` of [depth / 2, kPanel] pairs become [depth, kPanel] floats each.
void widen_panels(const float* pairs, const float* scales, int64_t panels, int64_t depth, float* to);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
