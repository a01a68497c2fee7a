// Linear: a product with constant weights, in the number formats that Convolution has too.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace linear {
// If there is a gain, the input first goes through a LayerNorm.
inline constexpr auto kNormGain = optional(18, "the norm's gain");
inline constexpr auto kNormBias = optional(19, "the norm's bias");
inline constexpr Setting<float> kNormEpsilon{"norm_epsilon", 0};
inline constexpr Setting<bool> kNormCentre{"norm_centre", false};

inline constexpr auto kCommonInputs = list_of<Port>(kInput, kGateBias, epilogue::kInputs, kNormGain, kNormBias);
inline constexpr auto kCommonAttributes =
    list_of<AnySetting>(kChannels, epilogue::kAttributes, kNormEpsilon, kNormCentre);
inline constexpr auto kInputs = list_of<Port>(kCommonInputs, kWeights.all(), kGate.all());
inline constexpr auto kInt16Inputs = list_of<Port>(kCommonInputs, int16::kWeights.all(), int16::kGate.all());
inline constexpr auto kInt8Inputs = list_of<Port>(kCommonInputs, int8::kInputs, int8::kGate.all());
inline constexpr auto kAttributes = list_of<AnySetting>(kCommonAttributes, kTiles);
inline constexpr auto kInt8Attributes = list_of<AnySetting>(kCommonAttributes, int8::kAttributes);
}  // namespace linear

inline constexpr OperatorSpec kLinear{"Linear", linear::kInputs, kOneOutput, linear::kAttributes};
inline constexpr OperatorSpec kLinearInt16{"LinearInt16", linear::kInt16Inputs, kOneOutput, linear::kAttributes};
inline constexpr OperatorSpec kLinearInt8{"LinearInt8", linear::kInt8Inputs, kOneOutput, linear::kInt8Attributes,
                                          /*may_overwrite_residual=*/true};

}  // namespace abi

namespace op {
extern const OpDef Linear;
extern const OpDef LinearInt16;
extern const OpDef LinearInt8;
}  // namespace op

std::vector<Rule> linear_kernel_rules();
std::vector<Rule> flattened_image_rules();
// No other rule knows of a Linear's norm, so these must come last.
std::vector<Rule> linear_norm_rules();

}  // namespace cleave
