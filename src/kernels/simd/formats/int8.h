// Turns floats into the left operand of 8-bit products.
//
// It takes two steps. A Quantiser first prepares a run of floats, and the run's scale follows from the largest of them.
// A kernel's `round_run` then writes the integers in the form that its instructions take. Every step rounds as the
// operator's body does, so the integers, and their sums, are the same on every CPU.
#pragma once

#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Prepares rows of `count` floats. Each is written up to a multiple of abi::int8::kPaddedTo. Its entry of `magnitudes`
// gets the bits of its largest magnitude, which order as integers with NaN last.
void prepare_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t count, MutableRows to,
                  uint32_t* magnitudes);

struct RowScale {
  // From prepared floats to integers, and back.
  float factor;
  float scale;
};

// The scale is NaN unless the magnitude is finite.
HWY_INLINE RowScale scale_for(const Quantiser& quantiser, uint32_t magnitude) {
  const auto largest = std::bit_cast<float>(magnitude);
  const float nan_unless_finite = 0 * largest;
  if (quantiser.kind == Quantiser::kStatic) return {1, quantiser.scale + nan_unless_finite};
  const float unit = std::max(largest, abi::int8::kLeastMagnitude);
  return {127 / unit, unit * (1.0F / 127) + nan_unless_finite};
}

// What stands for 0 among the prepared numbers.
constexpr int32_t zero_point_of(const Quantiser& quantiser) {
  return quantiser.kind == Quantiser::kStatic ? quantiser.zero_point - 128 : 0;
}

// A ProductKernel's `pack_rows`, for signed bytes, and for those with 128 for 0.
void pack_signed_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                      MutableRows scales);
void pack_unsigned_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                        MutableRows scales);

// Rounds some rows of `k` floats, the first of which is row 0 of `from`.
void round_rows(Rows from, Range rows, int64_t k, const RoundedOutput& to);

// Rounds a panel [K, kPanel] that is known only while running, as weights are stored. K has no padding to add. A column
// that is not finite gets the scale NaN.
void round_panel(const float* from, int64_t k, std::byte* to, float* scales, int32_t* column_sums);

namespace amx {
// The routine on matrix tiles, whose rows are signed bytes.
ProductRoutine int8_routine(Tiles::Unit unit);
}  // namespace amx

// The routine on Arm's smmla, whose rows are signed bytes.
ProductRoutine smmla_routine();

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
