// The work of a ByteMaxPool.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

struct BytePooling {
  const uint8_t* input = nullptr;  // [batch, height, width, channels]
  // Its `data` is null.
  Images sizes;
  Window vertical;
  Window horizontal;
  uint8_t* output = nullptr;
};

CLEAVE_KERNEL(pool_bytes, BytePooling)

}  // namespace cleave::kernels
