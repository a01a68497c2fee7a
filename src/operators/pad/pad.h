// Pad: the standard operator for floats and fixed amounts, on all threads.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace pad {
inline constexpr int64_t kMostAxes = 6;
inline constexpr int64_t kLargestAmount = 1 << 24;
// All the beginnings and then all the ends. In the mode "constant" they may be negative, and then crop.
inline constexpr Setting<Integers> kPads{"pads"};
inline constexpr Setting<std::string> kMode{"mode", "constant"};
inline constexpr Setting<float> kFill{"fill", 0};
inline constexpr std::array<std::string_view, 4> kModes{"constant", "edge", "reflect", "wrap"};
inline constexpr auto kAttributes = list_of<AnySetting>(kPads, kMode, kFill);
}  // namespace pad

inline constexpr OperatorSpec kPad{"Pad", kOneInput, kOneOutput, pad::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef FixedPad;
}  // namespace op

std::vector<Rule> pad_kernel_rules();

}  // namespace cleave
