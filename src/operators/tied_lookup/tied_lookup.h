// TiedLookup: rows of a table of embeddings, read from the packed weights of the Linear whose columns they are.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace tied_lookup {
inline constexpr auto kIndices = required<int64_t>(0, "the indices");
// It has one of these four, as Linear has them in each number format.
inline constexpr auto kFloats = optional(1, "the float32 weight tensor");
inline constexpr auto kShorts = optional<int16_t>(2, "the 16-bit weight tensor");
inline constexpr auto kBytes = optional<int8_t>(3, "the 8-bit weight tensor");
inline constexpr auto kCodes = optional<uint8_t>(4, "the 4-bit weight tensor");
inline constexpr auto kBlocks = optional<uint8_t>(5, "the blocks");
inline constexpr auto kScales = optional(6, "the scale tensor");
inline constexpr auto kSmoothing = optional(7, "the smoothing");
// The table is [rows, channels].
inline constexpr Setting<int64_t> kRows{"rows"};
inline constexpr auto kInputs = list_of<Port>(kIndices, kFloats, kShorts, kBytes, kCodes, kBlocks, kScales, kSmoothing);
inline constexpr auto kAttributes = list_of<AnySetting>(kRows, kChannels, int8::kRotation);
}  // namespace tied_lookup

inline constexpr OperatorSpec kTiedLookup{"TiedLookup", tied_lookup::kInputs, kOneOutput, tied_lookup::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef TiedLookup;
}  // namespace op

}  // namespace cleave
