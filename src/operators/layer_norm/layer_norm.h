// LayerNorm: layer or RMS normalisation of the last axis, after an optional sum.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace layer_norm {
inline constexpr auto kGain = required(1, "the gain");
inline constexpr auto kBias = optional(2, "the bias");
inline constexpr auto kResidual = optional(3, "the residual");
inline constexpr auto kSum = optional(1, "the sum");
inline constexpr Setting<float> kEpsilon{"epsilon", 0};
inline constexpr Setting<bool> kCentre{"centre", true};
inline constexpr Setting<bool> kOutputSum{"output_sum", false};
inline constexpr auto kInputs = list_of<Port>(kInput, kGain, kBias, kResidual);
inline constexpr auto kOutputs = list_of<Port>(kOutput, kSum);
inline constexpr auto kAttributes = list_of<AnySetting>(kEpsilon, kCentre, kOutputSum);
}  // namespace layer_norm

inline constexpr OperatorSpec kLayerNorm{"LayerNorm", layer_norm::kInputs, layer_norm::kOutputs,
                                         layer_norm::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef LayerNorm;
}  // namespace op

// Whether a LayerNorm's gain or bias may differ between the entries of the batch.
bool is_modulated(const Node& norm);

std::vector<Rule> layer_norm_kernel_rules();
std::vector<Rule> residual_norm_rules();
std::vector<Rule> modulation_rules();

}  // namespace cleave
