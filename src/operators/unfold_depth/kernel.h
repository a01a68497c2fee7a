// The work of an UnfoldDepth.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

struct DepthUnfolding {
  // A row is one plane of a volume.
  Images input;
  Window window;
  std::span<const int64_t> taps;
  // The outputs of the window that are wanted, numbered through the batch.
  Range planes;
  float* output = nullptr;  // [planes, the pixels of a plane, taps, channels]
};

CLEAVE_KERNEL(unfold_depth, DepthUnfolding)

}  // namespace cleave::kernels
