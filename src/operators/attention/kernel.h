// The work of an AttentionInt8.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// The head size is a multiple of the rotation.
struct RoundedAttention {
  Attention attention;
  int64_t rotation = 0;
  const float* key_centre = nullptr;  // [key heads, head size]
  const float* signs = nullptr;       // [head size]
};

CLEAVE_KERNEL(attend_rounded, RoundedAttention)

}  // namespace cleave::kernels
