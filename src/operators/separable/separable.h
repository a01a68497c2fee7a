// SeparableConvolution: a depthwise convolution with the 1x1 convolutions before and after it.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace separable {
// One of the three convolutions. Its program may be left out. The three programs share the operator's operands.
struct Stage {
  constexpr auto inputs() const { return std::array<Port, 2>{weights, bias}; }
  constexpr auto attributes() const { return std::array<AnySetting, 2>{program, parameters}; }

  PortOf<float> weights;
  PortOf<float> bias;
  Setting<Integers> program;
  Setting<Reals> parameters;
};

inline constexpr Stage kDepthwise{kWeights.values, epilogue::kBias, epilogue::kProgram, epilogue::kProgramParameters};
inline constexpr Stage kExpansion{optional(4, "the expansion's weight tensor"),
                                  optional(5, "the expansion's bias"),
                                  {"expansion_program", {}},
                                  {"expansion_program_parameters", {}}};
inline constexpr Stage kProjection{optional(6, "the projection's weight tensor"),
                                   optional(7, "the projection's bias"),
                                   {"projection_program", {}},
                                   {"projection_program_parameters", {}}};
// The projection's outputs, or 0 if there is none.
inline constexpr Setting<int64_t> kProjected{"projected_channels", 0};
inline constexpr auto kMean = optional(1, "the mean");
inline constexpr Setting<bool> kOutputMean{"output_mean", false};

inline constexpr auto kInputs = list_of<Port>(kInput, kDepthwise.inputs(), epilogue::kResidual, kExpansion.inputs(),
                                              kProjection.inputs(), epilogue::kOperands);
inline constexpr auto kOutputs = list_of<Port>(kOutput, kMean);
inline constexpr auto kAttributes =
    list_of<AnySetting>(window::kAttributes, kDepthwise.attributes(), kExpansion.attributes(), kProjection.attributes(),
                        kProjected, kOutputMean, kTiles);
}  // namespace separable

inline constexpr OperatorSpec kSeparableConvolution{"SeparableConvolution", separable::kInputs, separable::kOutputs,
                                                    separable::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef SeparableConvolution;
}  // namespace op

std::vector<Rule> separable_rules();

}  // namespace cleave
