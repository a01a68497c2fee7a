// The work of a GridSample.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

struct GridSampling {
  // In the order of their names.
  enum class Outside : uint8_t { kZeros, kBorder };

  // A float holds each position along a side, and an int32 each place in a plane.
  static constexpr int64_t kLongestSide = 1 << 24;
  static constexpr int64_t kMostPixels = INT32_MAX;

  // All are above 0.
  int64_t batch = 1;
  int64_t channels = 1;
  int64_t height = 1;
  int64_t width = 1;
  int64_t points = 1;
  bool aligns_corners = false;
  Outside outside = Outside::kZeros;
  const float* input = nullptr;  // [batch, channels, height, width]
  const float* grid = nullptr;   // [batch, points, 2]
  float* output = nullptr;       // [batch, channels, points]
};

CLEAVE_KERNEL(sample_grid, GridSampling)

}  // namespace cleave::kernels
