// Gather: the standard operator for floats, for indices that each pick only a few of them.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace gather {
inline constexpr auto kIndices = required<int64_t>(1, "the indices");
inline constexpr Setting<int64_t> kAxis{"axis"};
inline constexpr auto kInputs = list_of<Port>(kInput, kIndices);
inline constexpr auto kAttributes = list_of<AnySetting>(kAxis);
}  // namespace gather

inline constexpr OperatorSpec kGather{"Gather", gather::kInputs, kOneOutput, gather::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef InnerGather;
}  // namespace op

std::vector<Rule> gather_kernel_rules();

}  // namespace cleave
