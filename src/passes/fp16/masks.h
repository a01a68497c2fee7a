// Attention masks: hugely negative numbers that only ever meet a Softmax.
#pragma once

#include <unordered_set>

#include "rewrite/rule.h"

namespace cleave {

// In fp16 this swallows any score up to 16, so that a wholly masked row stays uniform as it is in the source, and it
// stays finite under any score down to -16,000.
inline constexpr float kClampedMask = -49152;

// Raises a mask's finite elements to kClampedMask.
Rule clamp_mask_rule();

// The masks' constants, and all that is computed from them up to the Softmax.
std::unordered_set<const Value*> masked_values(const Model& model);

}  // namespace cleave
