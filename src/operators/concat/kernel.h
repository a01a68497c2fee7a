// The work of a Concat, a Split or an Interleave.
#pragma once

#include <span>

#include "kernels/kernels.h"

namespace cleave::kernels {

// Copies the same number of rows in each part. Strides are in floats.
struct RowCopy {
  struct Part {
    const float* from = nullptr;
    int64_t from_stride = 0;
    float* to = nullptr;
    int64_t to_stride = 0;
    int64_t columns = 0;
    // If it is not null, each float of `from` is followed by the one at the same place here.
    const float* between = nullptr;
  };

  int64_t rows = 0;
  std::span<const Part> parts;
};

CLEAVE_KERNEL(copy_rows, RowCopy)

}  // namespace cleave::kernels
