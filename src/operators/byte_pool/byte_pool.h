// ByteMaxPool: a maximum pool on channels-last bytes, so that a quantised model's layout need not change for it.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace byte_pool {
inline constexpr auto kInput = required<uint8_t>(0, "the input");
inline constexpr auto kOutput = required<uint8_t>(0, "the output");
inline constexpr auto kInputs = list_of<Port>(kInput);
inline constexpr auto kOutputs = list_of<Port>(kOutput);
inline constexpr auto kAttributes = list_of<AnySetting>(window::kAttributes, window::kCeilMode);
}  // namespace byte_pool

inline constexpr OperatorSpec kByteMaxPool{"ByteMaxPool", byte_pool::kInputs, byte_pool::kOutputs,
                                           byte_pool::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef ByteMaxPool;
}  // namespace op

std::vector<Rule> byte_pool_rules();

}  // namespace cleave
