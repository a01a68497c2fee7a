// UnfoldDepth: lays the planes under a window along a volume's first axis side by side, as channels. A convolution of
// that volume then slides along only two axes.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace unfold_depth {
// Its size, stride and dilation, and the padding before and after.
inline constexpr Setting<Integers> kWindow{"depth_window", {}};
inline constexpr size_t kWindowEntries = 5;
// Those of its taps that are taken, in order.
inline constexpr Setting<Integers> kTaps{"depth_taps", {}};
inline constexpr auto kAttributes = list_of<AnySetting>(kWindow, kTaps);
}  // namespace unfold_depth

inline constexpr OperatorSpec kUnfoldDepth{"UnfoldDepth", kOneInput, kOneOutput, unfold_depth::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef UnfoldDepth;
}  // namespace op

// No other rule knows of a convolution that unfolds, so this must come last.
std::vector<Rule> unfold_depth_rules();

}  // namespace cleave
