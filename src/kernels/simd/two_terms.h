// Vectors that hold half as many outputs as they have lanes, each with its sums over the even and the odd terms side by
// side. One broadcast then brings two inputs, and 8, 24 or 40 outputs leave no lane of AVX-512 idle.
#pragma once

#include <cstring>

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::two_terms {

inline constexpr int64_t kOutputs = kLanes / 2;

// The inputs of two terms. With kTerms of 1 the second is zero.
template <size_t kTerms = 2>
HWY_INLINE Vector splat_inputs(const float* from) {
  if constexpr (kTerms == 1) return hn::OddEven(zero(), splat(*from));
  uint64_t both = 0;
  std::memcpy(&both, from, sizeof(both));
  return hn::BitCast(Floats(), hn::Set(hn::Repartition<uint64_t, Floats>(), both));
}

// Their weights, from one line of a panel and the next.
template <size_t kTerms = 2>
HWY_INLINE Vector load_weights(const float* line) {
  const hn::Half<Floats> half;
  const Vector even = hn::ResizeBitCast(Floats(), hn::LoadU(half, line));
  const Vector odd = kTerms == 2 ? hn::ResizeBitCast(Floats(), hn::LoadU(half, line + kPanel)) : zero();
  return hn::InterleaveWholeLower(Floats(), even, odd);
}

// The outputs of two such vectors, as one.
HWY_INLINE Vector totals(Vector lower, Vector upper) {
  return hn::Add(hn::ConcatEven(Floats(), upper, lower), hn::ConcatOdd(Floats(), upper, lower));
}

}  // namespace cleave::kernels::CLEAVE_ISA::two_terms
HWY_AFTER_NAMESPACE();
