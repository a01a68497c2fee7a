// Transpose: the standard operator for floats, on all threads.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace transpose {
inline constexpr int64_t kMostAxes = 8;
inline constexpr Setting<Integers> kPerm{"perm"};
inline constexpr auto kAttributes = list_of<AnySetting>(kPerm);
}  // namespace transpose

inline constexpr OperatorSpec kTranspose{"Transpose", kOneInput, kOneOutput, transpose::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef TiledTranspose;
}  // namespace op

std::vector<Rule> transpose_kernel_rules();
std::vector<Rule> small_transpose_rules();

}  // namespace cleave
