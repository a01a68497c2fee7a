// The work of a Rotary.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// x * cos + [-(second half), first half] * sin in each head. If it is interleaved, each two neighbours are such a head.
struct Rotation {
  int64_t batch = 0;
  int64_t heads = 0;
  int64_t tokens = 0;
  int64_t head_size = 0;
  // So many last elements of each head are only copied, and the tables have no entries for them.
  int64_t unrotated = 0;
  Heads input;
  Heads cos;
  Heads sin;
  bool is_interleaved = false;
  bool heads_first = false;
  float* output = nullptr;  // [batch, heads, tokens, head_size], or with tokens before heads.
};

CLEAVE_KERNEL(rotate, Rotation)

}  // namespace cleave::kernels
