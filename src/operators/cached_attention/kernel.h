// The work of a CachedAttention.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// Both are [batch, kv_heads, capacity, head_size], and may be one buffer.
struct Cache {
  const void* past = nullptr;
  void* present = nullptr;
};

// Turns the first 2 * pairs elements of a head. With no pairs it does nothing.
struct RotaryTables {
  const float* cos = nullptr;  // [positions, pairs]
  const float* sin = nullptr;
  int64_t pairs = 0;
  // A pair is two neighbours. Otherwise its elements lie `pairs` apart.
  bool is_interleaved = false;
};

// Appends the new keys and values to the caches, and attends to those.
struct DecoderStep {
  // The tokens in an entry's cache after this step, which do not count a first prompt's padding, and before it.
  int64_t length(int64_t entry) const { return last_positions[entry] + int64_t{1}; }
  int64_t past(int64_t entry) const { return is_first_prompt ? 0 : length(entry) - attention.queries; }

  // Its key and its value are the new tokens'. Of `keys` and `causality`, only the window is set.
  Attention attention;
  Cache keys;
  Cache values;
  // Otherwise they hold floats.
  bool has_fp16_caches = false;
  int64_t past_capacity = 0;
  int64_t capacity = 0;
  const int32_t* last_positions = nullptr;  // [batch]
  bool is_first_prompt = false;
  // Whether a full cache drops its oldest tokens. It then has room for a window at least.
  bool slides = false;
  RotaryTables rotary;
};

CLEAVE_KERNEL(attend_to_cache, DecoderStep)

}  // namespace cleave::kernels
