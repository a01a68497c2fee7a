// The work of a Transpose.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

struct Transposition {
  struct Axis {
    int64_t size = 1;
    int64_t input_stride = 1;
    int64_t output_stride = 1;
  };

  // In the order of the output. There is at least one, and none has size 1 unless it is alone.
  std::span<const Axis> axes;
  const float* input = nullptr;
  float* output = nullptr;
};

CLEAVE_KERNEL(transpose, Transposition)

}  // namespace cleave::kernels
