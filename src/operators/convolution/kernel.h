// The work of the convolutions that have kernels of their own.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// Both counts of channels are multiples of `groups`, and above 0.
struct GroupedConvolution {
  Images input;
  Window vertical;
  Window horizontal;
  int64_t groups = 1;
  int64_t output_channels = 0;
  const float* weights = nullptr;  // For each group in turn [taps * its inputs, its outputs], packed.
  Epilogue epilogue;
  float* output = nullptr;
};

struct DepthwiseConvolution {
  Images input;
  // The images, as volumes of so many planes each.
  int64_t volumes = 0;
  int64_t planes = 1;
  Window depth;
  Window vertical;
  Window horizontal;
  const float* weights = nullptr;  // [taps, channels]
  Epilogue epilogue;
  float* output = nullptr;
};

CLEAVE_KERNEL(convolve_groups, GroupedConvolution)
CLEAVE_KERNEL(convolve_depthwise, DepthwiseConvolution)

}  // namespace cleave::kernels
