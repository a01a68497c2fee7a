// PixelShuffle: spreads the channels of each pixel of a channels-last image over a block of pixels.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace pixel_shuffle {
// The block's sides, for one to three spatial axes.
inline constexpr Setting<Integers> kFactors{"factors"};
// The pixels that are then dropped: all the beginnings, and then all the ends.
inline constexpr Setting<Integers> kCrops{"crops", {}};
inline constexpr auto kInputs = list_of<Port>(kInput, epilogue::kInputs);
inline constexpr auto kAttributes = list_of<AnySetting>(kFactors, kCrops, epilogue::kAttributes);
}  // namespace pixel_shuffle

inline constexpr OperatorSpec kPixelShuffle{"PixelShuffle", pixel_shuffle::kInputs, kOneOutput,
                                            pixel_shuffle::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef PixelShuffle;
}  // namespace op

std::vector<Rule> pixel_shuffle_rules();

}  // namespace cleave
