// Elementwise: a program on its own, over tensors that broadcast. It may reduce along some axes.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace elementwise {
// Input i is the program's value i.
inline constexpr std::array<PortOf<float>, kFirstStep> kOperands{
    kInput, optional(1, "operand 1"), optional(2, "operand 2"), optional(3, "operand 3"), optional(4, "operand 4")};
inline constexpr int64_t kMostAxes = 6;
// Those of all the program's reductions, counted from the end.
inline constexpr Setting<Integers> kAxes{"axes", {}};
inline constexpr auto kInputs = list_of<Port>(kOperands);
inline constexpr auto kAttributes = list_of<AnySetting>(epilogue::kProgram, epilogue::kProgramParameters, kAxes);
}  // namespace elementwise

inline constexpr OperatorSpec kElementwise{"Elementwise", elementwise::kInputs, kOneOutput, elementwise::kAttributes};

}  // namespace abi

namespace op {
extern const OpDef Elementwise;
}  // namespace op

// No other rule looks into its program, so these come last.
std::vector<Rule> elementwise_rules();
std::vector<Rule> small_region_rules();
// By then a Gelu has been spelled out, so this comes earlier.
std::vector<Rule> gelu_kernel_rules();

}  // namespace cleave
