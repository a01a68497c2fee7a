// One row of a depthwise convolution, on the calling thread. Its input may lie in a tensor or in another kernel's
// buffer.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// output = clamp(bias + the sum over the window + residual). All pointers are to the first of the channels.
struct DepthwiseRow {
  // For each row of the window, the first of `input_columns`. It is null for a row of padding.
  std::span<const float* const> inputs;
  // Any other column counts as padding.
  Range input_columns;
  int64_t pixel_stride = 0;
  Window horizontal;
  Range columns;
  int64_t channels = 0;
  Rows weights;                 // Row t is tap t.
  const float* bias = nullptr;  // May be null.
  Rows residual;                // Null, or as `output`.
  Bounds bounds;
  MutableRows output;  // Row 0 is the first of `columns`.
};

// The kernel takes this many pixels at once, so rows are best cut at its multiples.
inline constexpr int64_t kDepthwisePixels = 8;

// Pixels that lie a multiple of so many floats apart share a few sets of the level 1 cache.
inline constexpr int64_t kCrowdingStride = 8 * kLineFloats;

void convolve_row(const DepthwiseRow& row);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
