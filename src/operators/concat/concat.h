// Concat and Split: the standard operators for floats, along the last axis.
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

inline constexpr OperatorSpec kConcat{"Concat", concat::kPorts, kOneOutput, {}};
inline constexpr OperatorSpec kSplit{"Split", kOneInput, concat::kPorts, concat::kSplitAttributes};

}  // namespace abi

namespace op {
extern const OpDef InnerConcat;
extern const OpDef InnerSplit;
}  // namespace op

std::vector<Rule> concat_kernel_rules();

}  // namespace cleave
