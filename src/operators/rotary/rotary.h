// Rotary embeddings: Rotary, of heads that may lie in a packed projection, and InterleavedRotary.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace rotary {
inline constexpr auto kCos = required(1, "the cosines");
inline constexpr auto kSin = required(2, "the sines");
inline constexpr auto kInputs = list_of<Port>(kInput, kCos, kSin);
inline constexpr auto kAttributes = list_of<AnySetting>(kHeads, kHeadSize, kOffsets);
}  // namespace rotary

inline constexpr OperatorSpec kRotary{"Rotary", rotary::kInputs, kOneOutput, rotary::kAttributes};
inline constexpr OperatorSpec kInterleavedRotary{"InterleavedRotary", rotary::kInputs, kOneOutput, {}};

}  // namespace abi

namespace op {
extern const OpDef PackedRotary;
extern const OpDef InterleavedRotary;
}  // namespace op

Rule lower_interleaved_rotary_rule();
std::vector<Rule> rotary_kernel_rules();

}  // namespace cleave
