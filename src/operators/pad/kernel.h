// The work of a Pad.
#pragma once

#include <span>

#include "kernels/kernels.h"

namespace cleave::kernels {

struct Padding {
  // In the order of their names.
  enum class Mode : uint8_t { kConstant, kEdge, kReflect, kWrap };

  struct Axis {
    // It may be 0 only in the mode kConstant.
    int64_t inputs = 1;
    // The place of the first input among the outputs, which is negative if it is cropped.
    int64_t before = 0;
    int64_t outputs = 1;
  };

  // At least two.
  std::span<const Axis> axes;
  Mode mode = Mode::kConstant;
  float fill = 0;
  const float* input = nullptr;
  float* output = nullptr;
};

CLEAVE_KERNEL(pad, Padding)

}  // namespace cleave::kernels
