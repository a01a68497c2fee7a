// ByteProduct: a linear layer or a convolution from bytes to bytes, for a model that keeps its tensors quantised.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace byte_product {
// A byte stands for (byte - zero point) * scale.
struct GridKeys {
  constexpr auto all() const { return std::array<AnySetting, 2>{scale, zero_point}; }

  Setting<float> scale;
  Setting<int64_t> zero_point;
};

inline constexpr GridKeys kInputGrid{int8::kInputScale, int8::kInputZeroPoint};
inline constexpr GridKeys kProductGrid{{"product_scale", 1}, {"product_zero_point", 0}};
inline constexpr GridKeys kResidualGrid{{"residual_scale", 1}, {"residual_zero_point", 0}};
inline constexpr GridKeys kSumGrid{{"sum_scale", 1}, {"sum_zero_point", 0}};
// The bounds of the output's bytes.
inline constexpr Setting<int64_t> kLeast{"least", 0};
inline constexpr Setting<int64_t> kGreatest{"greatest", 255};

inline constexpr auto kInput = required<uint8_t>(0, "the input");
inline constexpr auto kResidual = optional<uint8_t>(epilogue::kResidual, "the residual");
inline constexpr auto kOutput = required<uint8_t>(0, "the output");

inline constexpr auto kInputs = list_of<Port>(kInput, int8::kWeights.all(), epilogue::kBias, kResidual);
inline constexpr auto kOutputs = list_of<Port>(kOutput);
inline constexpr auto kAttributes =
    list_of<AnySetting>(kChannels, window::kAttributes, kInputGrid.all(), kProductGrid.all(), kResidualGrid.all(),
                        kSumGrid.all(), kLeast, kGreatest);
}  // namespace byte_product

inline constexpr OperatorSpec kByteProduct{"ByteProduct", byte_product::kInputs, byte_product::kOutputs,
                                           byte_product::kAttributes, /*may_overwrite_residual=*/true};

}  // namespace abi

namespace op {
extern const OpDef ByteProduct;
}  // namespace op

std::vector<Rule> byte_product_rules();

}  // namespace cleave
