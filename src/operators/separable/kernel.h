// The work of a SeparableConvolution.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// Only the projection may have a residual. Its operands have one row, or one for each pixel. The expansion's have one.
struct SeparableConvolution {
  // A 1x1 convolution in floats.
  struct Pointwise {
    bool is_present() const { return weights.panels != nullptr; }

    Weights weights;
    Epilogue epilogue;
    // The kernel sets it if it pairs the products.
    Quantiser quantiser;
  };

  Images input;
  Pointwise expansion;
  // Those of the depthwise convolution, which are the input's unless there is an expansion. Both are above 0.
  int64_t channels = 0;
  Window vertical;
  Window horizontal;
  const float* weights = nullptr;  // [taps, channels]
  Epilogue epilogue;
  Pointwise projection;
  int64_t projected_channels = 0;
  Extensions extensions;
  float* output = nullptr;
  // Null, or [batch, channels] for the mean of each image. There is then no projection.
  float* mean = nullptr;
};

CLEAVE_KERNEL(convolve_separably, SeparableConvolution)

}  // namespace cleave::kernels
