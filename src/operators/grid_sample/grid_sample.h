// GridSample: the standard operator for images of floats, in its linear mode.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace grid_sample {
inline constexpr auto kGrid = required(1, "the grid");
inline constexpr Setting<bool> kAlignCorners{"align_corners", false};
inline constexpr Setting<std::string> kPaddingMode{"padding_mode", "zeros"};
inline constexpr std::array<std::string_view, 2> kPaddingModes{"zeros", "border"};
inline constexpr auto kInputs = list_of<Port>(kInput, kGrid);
inline constexpr auto kAttributes = list_of<AnySetting>(kAlignCorners, kPaddingMode);
}  // namespace grid_sample

inline constexpr OperatorSpec kGridSample{"GridSample", grid_sample::kInputs, kOneOutput, grid_sample::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef BilinearGridSample;
}  // namespace op

std::vector<Rule> grid_sample_kernel_rules();

}  // namespace cleave
