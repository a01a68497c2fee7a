// Concat and Split: the standard operators for floats, along the last axis. Interleave is both, around a channel
// shuffle.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace concat {
// The inputs of a Concat, and the outputs of a Split.
inline constexpr std::array kParts{required(0, "the first part"),   required(1, "the second part"),
                                   optional(2, "the third part"),   optional(3, "the fourth part"),
                                   optional(4, "the fifth part"),   optional(5, "the sixth part"),
                                   optional(6, "the seventh part"), optional(7, "the eighth part")};
inline constexpr auto kPorts = list_of<Port>(kParts);
inline constexpr Setting<Integers> kWidths{"widths"};
inline constexpr auto kSplitAttributes = list_of<AnySetting>(kWidths);
}  // namespace concat

namespace interleave {
inline constexpr auto kInputs = list_of<Port>(concat::kParts[0], concat::kParts[1]);
inline constexpr auto kSecondHalf = optional(1, "the second half");
inline constexpr auto kOutputs = list_of<Port>(kOutput, kSecondHalf);
inline constexpr Setting<bool> kOutputHalves{"output_halves", false};
inline constexpr auto kAttributes = list_of<AnySetting>(kOutputHalves);
}  // namespace interleave

inline constexpr OperatorSpec kConcat{"Concat", concat::kPorts, kOneOutput, {}};
inline constexpr OperatorSpec kSplit{"Split", kOneInput, concat::kPorts, concat::kSplitAttributes};
inline constexpr OperatorSpec kInterleave{"Interleave", interleave::kInputs, interleave::kOutputs,
                                          interleave::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef InnerConcat;
extern const OpDef InnerSplit;
extern const OpDef Interleave;
}  // namespace op

std::vector<Rule> concat_kernel_rules();
std::vector<Rule> interleave_rules();

}  // namespace cleave
