// Attention for a few queries, as in decoding, on the keys and values where they lie.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Below this, packing the keys costs more than it saves.
inline constexpr int64_t kFewestTiledQueries = 3;

// The first `tokens` keys and values of one batch entry, as dense rows. The work's own then begin after those.
struct Fp16Past {
  const abi::Float16* keys = nullptr;
  const abi::Float16* values = nullptr;
  int64_t head_stride = 0;
  int64_t tokens = 0;
};

// It is bound by memory: each head of keys and values is read once, for all the queries and heads that share it.
void attend_in_place(const Attention& work, const Threads& threads, const Fp16Past& past = {});

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
