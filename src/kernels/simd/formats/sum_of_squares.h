// For the formats that scale a row or a column by its length.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Of `count` vectors, `stride` apart, lane by lane.
HWY_INLINE Vector sum_of_squares(const float* from, int64_t count, int64_t stride) {
  constexpr int64_t kChains = 4;
  std::array<Vector, kChains> sums{zero(), zero(), zero(), zero()};
  for (; count >= kChains; count -= kChains) {
    CLEAVE_UNROLL
    for (int64_t chain = 0; chain < kChains; ++chain, from += stride)
      sums[chain] = hn::MulAdd(load(from), load(from), sums[chain]);
  }
  for (; count > 0; --count, from += stride) sums[0] = hn::MulAdd(load(from), load(from), sums[0]);
  return hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3]));
}

HWY_INLINE float sum_of_squares_of_row(const float* row, int64_t count) {
  Vector sums = sum_of_squares(row, count / kLanes, kLanes);
  if (count % kLanes != 0) {
    const Vector rest = load_until(row, count / kLanes * kLanes, count);
    sums = hn::MulAdd(rest, rest, sums);
  }
  return hn::ReduceSum(Floats(), sums);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
