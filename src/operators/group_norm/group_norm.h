// GroupNorm, on channels-last images.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace group_norm {
inline constexpr NormalisationKeys kNorm{.gain = required(1, "the gain"),
                                         .bias = required(2, "the normalisation's bias"),
                                         .addend = optional(3, "the addend"),
                                         .groups = kGroups,
                                         .epsilon = {"epsilon", 1e-5F},
                                         .activation = kActivation};
inline constexpr auto kInputs = list_of<Port>(kInput, kNorm.inputs());
inline constexpr auto kAttributes = list_of<AnySetting>(kNorm.attributes());
}  // namespace group_norm

inline constexpr OperatorSpec kGroupNorm{"GroupNorm", group_norm::kInputs, kOneOutput, group_norm::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef GroupNorm;
}  // namespace op

std::vector<Rule> group_norm_kernel_rules();

}  // namespace cleave
