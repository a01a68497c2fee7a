// The work of a Pool and of a NearestUpsample.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

struct Pooling {
  enum Kind : uint8_t { kMax, kAverage, kAverageWithPadding };

  Kind kind = kMax;
  Images input;
  Window vertical;
  Window horizontal;
  float* output = nullptr;
};

struct Upsampling {
  Images input;
  int64_t vertical_factor = 1;
  int64_t horizontal_factor = 1;
  float* output = nullptr;
};

CLEAVE_KERNEL(pool, Pooling)
CLEAVE_KERNEL(upsample, Upsampling)

}  // namespace cleave::kernels
