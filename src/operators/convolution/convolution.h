// Convolution in each number format, GroupedConvolution and DepthwiseConvolution.
#pragma once

#include "abi/parts.h"
#include "operators/unfold_depth/unfold_depth.h"

namespace cleave {
namespace abi {

namespace convolution {
inline constexpr Setting<int64_t> kUpsample{"upsample", 1};
inline constexpr NormalisationKeys kNorm{
    .gain = optional(4, "the gain"),
    .bias = optional(5, "the normalisation's bias"),
    .addend = optional(6, "the addend"),
    .groups = {"norm_groups", 0},
    .epsilon = {"norm_epsilon", 1e-5F},
    .activation = {{"norm_activation", "none"}, {"norm_activation_alpha", 1}, {"norm_activation_beta", 0}}};
// In place of a normalisation, it may read activation(input * scale + shift). The scale is required for that.
inline constexpr auto kChannelScale = optional(18, "the channels' scale");
inline constexpr auto kChannelShift = optional(19, "the channels' shift");
inline constexpr ActivationKeys kInputActivation{
    {"input_activation", "none"}, {"input_activation_alpha", 1}, {"input_activation_beta", 0}};

inline constexpr auto kCommonInputs =
    list_of<Port>(kInput, kNorm.inputs(), kChannelScale, kChannelShift, epilogue::kInputs);
inline constexpr auto kInputs = list_of<Port>(kCommonInputs, kWeights.all());
inline constexpr auto kInt16Inputs = list_of<Port>(kCommonInputs, int16::kWeights.all());
inline constexpr auto kInt8Inputs = list_of<Port>(kCommonInputs, int8::kInputs);
inline constexpr auto kDepthwiseInputs = list_of<Port>(kInput, kWeights.all(), epilogue::kInputs);

inline constexpr auto kDepthwiseAttributes = list_of<AnySetting>(window::kAttributes, epilogue::kAttributes);
inline constexpr auto kGroupedAttributes = list_of<AnySetting>(kDepthwiseAttributes, kChannels, kGroups);
inline constexpr auto kDenseAttributes = list_of<AnySetting>(
    kDepthwiseAttributes, kChannels, kUpsample, kNorm.attributes(), kInputActivation.all(), unfold_depth::kAttributes);
inline constexpr auto kAttributes = list_of<AnySetting>(kDenseAttributes, kTiles);
inline constexpr auto kInt8Attributes = list_of<AnySetting>(kDenseAttributes, int8::kAttributes);
}  // namespace convolution

inline constexpr OperatorSpec kConvolution{"Convolution", convolution::kInputs, kOneOutput, convolution::kAttributes};
inline constexpr OperatorSpec kConvolutionInt16{"ConvolutionInt16", convolution::kInt16Inputs, kOneOutput,
                                                convolution::kAttributes};
inline constexpr OperatorSpec kConvolutionInt8{"ConvolutionInt8", convolution::kInt8Inputs, kOneOutput,
                                               convolution::kInt8Attributes, /*may_overwrite_residual=*/true};
inline constexpr OperatorSpec kGroupedConvolution{"GroupedConvolution", convolution::kDepthwiseInputs, kOneOutput,
                                                  convolution::kGroupedAttributes};
inline constexpr OperatorSpec kDepthwiseConvolution{"DepthwiseConvolution", convolution::kDepthwiseInputs, kOneOutput,
                                                    convolution::kDepthwiseAttributes};

}  // namespace abi

namespace op {
extern const OpDef Convolution;
extern const OpDef ConvolutionInt16;
extern const OpDef ConvolutionInt8;
extern const OpDef GroupedConvolution;
extern const OpDef DepthwiseConvolution;
}  // namespace op

// Whether a dense convolution does anything to its input before it pads it.
bool has_prologue(const Node& convolution);

std::vector<Rule> convolution_kernel_rules();

}  // namespace cleave
