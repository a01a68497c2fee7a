// Pool and NearestUpsample, on channels-last images.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace pool {
inline constexpr Setting<std::string> kMode{"mode"};
inline constexpr Setting<bool> kCountIncludePad{"count_include_pad", false};
inline constexpr auto kAttributes =
    list_of<AnySetting>(kMode, window::kAttributes, window::kCeilMode, kCountIncludePad);
}  // namespace pool

inline constexpr OperatorSpec kPool{"Pool", kOneInput, kOneOutput, pool::kAttributes};

namespace upsample {
inline constexpr Setting<Integers> kFactors{"factors"};
inline constexpr auto kAttributes = list_of<AnySetting>(kFactors);
}  // namespace upsample

inline constexpr OperatorSpec kNearestUpsample{"NearestUpsample", kOneInput, kOneOutput, upsample::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef Pool;
extern const OpDef NearestUpsample;
}  // namespace op

std::vector<Rule> resampling_kernel_rules();

}  // namespace cleave
