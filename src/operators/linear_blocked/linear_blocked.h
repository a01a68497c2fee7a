// LinearBlocked: a Linear whose weights are each (code - zero point) * scale. A code has four bits, and each block of a
// column has a zero point and a float scale of its own. LinearBlockedBytes is the same with codes of eight bits.
#pragma once

#include "operators/linear/linear.h"

namespace cleave {
namespace abi {

struct BlockedWeights {
  constexpr auto all() const { return std::array<Port, 3>{values, scales, zero_points}; }

  PortOf<uint8_t> values;
  PortOf<float> scales;
  PortOf<uint8_t> zero_points;
};

namespace blocked {
// Where there is no tensor of them.
inline constexpr int32_t kZeroPoint = 8;
inline constexpr int32_t kByteZeroPoint = 128;
inline constexpr BlockedWeights kWeights{required<uint8_t>(1, "the weight tensor"), optional(7, "the scale tensor"),
                                         optional<uint8_t>(16, "the zero points")};
inline constexpr BlockedWeights kGate{optional<uint8_t>(4, "the gate's weight tensor"),
                                      optional(6, "the gate's scale tensor"),
                                      optional<uint8_t>(17, "the gate's zero points")};
inline constexpr auto kInputs = list_of<Port>(linear::kCommonInputs, kWeights.all(), kGate.all());
}  // namespace blocked

inline constexpr OperatorSpec kLinearBlocked{"LinearBlocked", blocked::kInputs, kOneOutput, linear::kCommonAttributes};
inline constexpr OperatorSpec kLinearBlockedBytes{"LinearBlockedBytes", blocked::kInputs, kOneOutput,
                                                  linear::kCommonAttributes};

}  // namespace abi

namespace op {
extern const OpDef LinearBlocked;
extern const OpDef LinearBlockedBytes;
}  // namespace op

std::vector<Rule> linear_blocked_rules();

}  // namespace cleave
