// PartialRotary: a rotary embedding of the first elements of each head, as in Phi, GPT-NeoX and Moonshine.
#pragma once

#include "operators/rotary/rotary.h"

namespace cleave {
namespace abi {

namespace partial_rotary {
inline constexpr Setting<int64_t> kOffset{"offset", 0};
inline constexpr Setting<bool> kInterleaved{"interleaved", false};
// Whether the two middle axes of the input change places.
inline constexpr Setting<bool> kTransposes{"transposes", false};
inline constexpr auto kAttributes = list_of<AnySetting>(kHeadSize, kOffset, kInterleaved, kTransposes);
}  // namespace partial_rotary

inline constexpr OperatorSpec kPartialRotary{"PartialRotary", rotary::kInputs, kOneOutput, partial_rotary::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef PartialRotary;
}  // namespace op

std::vector<Rule> partial_rotary_rules();

}  // namespace cleave
