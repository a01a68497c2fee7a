// LinearInt4: a LinearInt8 whose weights are each (code - zero point) * step. A code has four bits. A block of a column
// shares one byte, with the zero point in its high half and the step in its low half.
#pragma once

#include "operators/linear/linear.h"

namespace cleave {
namespace abi {

struct Int4Weights {
  constexpr auto all() const { return std::array<Port, 4>{values, scales, column_sums, blocks}; }

  PortOf<uint8_t> values;
  PortOf<float> scales;
  PortOf<int32_t> column_sums;
  PortOf<uint8_t> blocks;
};

namespace int4 {
inline constexpr Int4Weights kWeights{required<uint8_t>(1, "the weight tensor"), int8::kWeights.scales,
                                      int8::kWeights.column_sums, optional<uint8_t>(16, "the blocks")};
inline constexpr Int4Weights kGate{optional<uint8_t>(4, "the gate's weight tensor"), int8::kGate.scales,
                                   int8::kGate.column_sums, optional<uint8_t>(17, "the gate's blocks")};
inline constexpr auto kInputs =
    list_of<Port>(linear::kCommonInputs, kWeights.all(), int8::kCentre, int8::kSmoothing, kGate.all());
}  // namespace int4

inline constexpr OperatorSpec kLinearInt4{"LinearInt4", int4::kInputs, kOneOutput, linear::kInt8Attributes,
                                          /*may_overwrite_residual=*/true};

}  // namespace abi

namespace op {
extern const OpDef LinearInt4;
}  // namespace op

}  // namespace cleave
