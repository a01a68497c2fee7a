// The work of a ByteProduct.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// A linear layer is an image of one line, under a window of one pixel.
struct ByteProduct {
  const uint8_t* input = nullptr;  // [batch, height, width, channels]
  // Its `data` is null.
  Images sizes;
  ByteGrid grid;
  Window vertical;
  Window horizontal;
  int64_t output_channels = 0;
  Extensions extensions;
  Weights weights;  // [taps * channels, output channels]
  const float* bias = nullptr;
  ByteOutput output;
};

CLEAVE_KERNEL(multiply_bytes, ByteProduct)

}  // namespace cleave::kernels
