// Attention for a few queries, as in decoding, on the keys and values where they lie.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// It is bound by memory: each head of keys and values is read once, for all the queries and heads that share it.
void attend_in_place(const Attention& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
