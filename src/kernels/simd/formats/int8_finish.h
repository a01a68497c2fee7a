// Finishes blocks of 8-bit sums that a matrix instruction has left in memory, with the arithmetic of register_tile.h.
#pragma once

#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Writes `rows` of the product's sums, for kPanels panels from `column` on. Row 0 of `integers` is the first of them.
template <int64_t kPanels>
HWY_INLINE void finish_sums(const BlockProduct& product, Strided<const int32_t> integers, Range rows, int64_t column) {
  constexpr int64_t kVectors = kPanels * kPanel / kLanes;
  std::array<IntegerVector, kVectors> excess;
  std::array<Vector, kVectors> scales;
  std::array<Vector, kVectors> bias;
  CLEAVE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) {
    const int64_t i = column + v * kLanes;
    excess[v] = hn::Mul(hn::LoadU(Integers(), product.column_sums + i), hn::Set(Integers(), product.zero_point));
    scales[v] = load(product.column_scales + i);
    bias[v] = product.bias != nullptr ? load(product.bias + i) : zero();
  }
  const Bounds bounds = product.bounds;
  const float* row_scales = product.row_scales;
  const int64_t stride = product.sums.stride;
  const int64_t addend_stride = product.addend.stride;
  const auto finish = [&](auto has_addend) {
    const int32_t* from = integers.data;
    const float* addend = product.addend.from(rows.begin, column).data;
    float* to = product.sums.row(rows.begin) + column;
    for (int64_t row = rows.begin; row < rows.end; ++row, from += integers.stride, to += stride) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const Vector sum = hn::ConvertTo(Floats(), hn::Sub(hn::LoadU(Integers(), from + v * kLanes), excess[v]));
        Vector value = mul_add(row_scales[row], hn::Mul(sum, scales[v]), bias[v]);
        if constexpr (has_addend) value = hn::Add(value, load(addend + v * kLanes));
        store(clamp(value, bounds.low, bounds.high), to + v * kLanes);
      }
      if constexpr (has_addend) addend += addend_stride;
    }
  };
  product.addend.data != nullptr ? finish(std::true_type()) : finish(std::false_type());
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
