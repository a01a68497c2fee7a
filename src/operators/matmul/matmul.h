// TransposedMatMul: a batch of small products, with the Transposes around it.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace matmul {
inline constexpr auto kLeft = required(0, "the left operand");
inline constexpr auto kRight = required(1, "the right operand");
inline constexpr Setting<Integers> kLeftPerm{"left_perm"};
inline constexpr Setting<Integers> kRightPerm{"right_perm"};
inline constexpr Setting<Integers> kOutputPerm{"output_perm"};
inline constexpr auto kInputs = list_of<Port>(kLeft, kRight);
inline constexpr auto kAttributes = list_of<AnySetting>(kLeftPerm, kRightPerm, kOutputPerm, kTiles);
}  // namespace matmul

inline constexpr OperatorSpec kTransposedMatMul{"TransposedMatMul", matmul::kInputs, kOneOutput, matmul::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef TransposedMatMul;
}  // namespace op

std::vector<Rule> matmul_kernel_rules();

}  // namespace cleave
