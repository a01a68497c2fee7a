// The work of a Resample.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// One axis of a resampling. Each output is a weighted sum of `taps` positions of the input.
struct AxisFilter {
  int64_t outputs = 1;
  int64_t taps = 1;
  // Both [outputs, taps]. With one tap, its weight is 1.
  const int64_t* positions = nullptr;
  const float* weights = nullptr;
};

struct Resampling {
  Images input;
  AxisFilter vertical;
  AxisFilter horizontal;
  Epilogue epilogue;
  float* output = nullptr;
};

CLEAVE_KERNEL(resample, Resampling)

}  // namespace cleave::kernels
