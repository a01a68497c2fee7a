// The work of a PixelShuffle.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

struct PixelShuffle {
  struct Axis {
    int64_t factor = 1;
    // The pixels that are dropped before the first output.
    int64_t crop = 0;
    int64_t outputs = 1;
  };

  // Each pixel's channels are [depth.factor, vertical.factor, horizontal.factor, the output's channels].
  Images input;
  // So many of the images make a volume.
  int64_t planes = 1;
  Axis depth;
  Axis vertical;
  Axis horizontal;
  Epilogue epilogue;
  float* output = nullptr;
};

CLEAVE_KERNEL(shuffle_pixels, PixelShuffle)

}  // namespace cleave::kernels
