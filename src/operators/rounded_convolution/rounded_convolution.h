// The 8-bit convolutions that pass bytes to each other. Each pixel has a scale of its own, so none is ever clipped.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace rounded {
// A byte stands for (byte - kZeroPoint) * the scale of its pixel.
inline constexpr int64_t kZeroPoint = 128;

inline constexpr auto kInputBytes = required<uint8_t>(0, "the input");
inline constexpr auto kInputScales = optional(4, "the input's scale tensor");

// These are the next convolution's.
inline constexpr auto kOutputCentre = optional(16, "the output's centre");
inline constexpr auto kOutputSmoothing = optional(17, "the output's smoothing");
inline constexpr Setting<int64_t> kOutputRotation{"output_rotation"};

inline constexpr auto kBytes = required<uint8_t>(0, "the output");
inline constexpr auto kScales = required(1, "the output's scale tensor");
inline constexpr auto kFloats = optional(2, "the output before rounding");
inline constexpr Setting<bool> kOutputFloats{"output_floats", false};
inline constexpr auto kOutputs = list_of<Port>(kBytes, kScales, kFloats);

inline constexpr auto kSharedInputs = list_of<Port>(int8::kInputs, epilogue::kInputs);
inline constexpr auto kToInputs = list_of<Port>(kInput, kSharedInputs, kOutputCentre, kOutputSmoothing);
inline constexpr auto kFromInputs = list_of<Port>(kInputBytes, kInputScales, kSharedInputs);
inline constexpr auto kBetweenInputs = list_of<Port>(kFromInputs, kOutputCentre, kOutputSmoothing);

inline constexpr auto kFromAttributes =
    list_of<AnySetting>(window::kAttributes, epilogue::kAttributes, kChannels, int8::kQuantiser, int8::kRotation);
inline constexpr auto kToAttributes = list_of<AnySetting>(kFromAttributes, kOutputRotation, kOutputFloats);
}  // namespace rounded

inline constexpr OperatorSpec kConvolutionToBytes{"ConvolutionToBytes", rounded::kToInputs, rounded::kOutputs,
                                                  rounded::kToAttributes, /*may_overwrite_residual=*/true};
inline constexpr OperatorSpec kConvolutionFromBytes{"ConvolutionFromBytes", rounded::kFromInputs, kOneOutput,
                                                    rounded::kFromAttributes, /*may_overwrite_residual=*/true};
inline constexpr OperatorSpec kConvolutionBetweenBytes{"ConvolutionBetweenBytes", rounded::kBetweenInputs,
                                                       rounded::kOutputs, rounded::kToAttributes,
                                                       /*may_overwrite_residual=*/true};

}  // namespace abi

namespace op {
extern const OpDef ConvolutionToBytes;
extern const OpDef ConvolutionFromBytes;
extern const OpDef ConvolutionBetweenBytes;
}  // namespace op

// Whether its first two outputs are bytes and their scales.
bool writes_rounded_pixels(const Node& node);

// Whether a float32 Convolution could pass bytes to this one, once both have 8 bits.
bool may_get_rounded_pixels(const Node& convolution);

std::vector<Rule> rounded_convolution_rules();

}  // namespace cleave
