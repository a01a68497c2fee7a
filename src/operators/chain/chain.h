// Chain: several nodes that the library runs in one call. It exists only in files. The ONNX writer makes it, and the
// reader puts its steps in its place, so the compiler has no definition of it.
#pragma once

#include "abi/operator_spec.h"

namespace cleave::abi {

// Its values are numbered: first its inputs, and then the results of each step in turn.
namespace chain {
inline constexpr Setting<Integers> kOutputValues{"outputs"};
inline constexpr Setting<int64_t> kStepCount{"steps"};
// Without a team, each step forks the pool if it has the work for that.
inline constexpr Setting<bool> kTeam{"team", true};
inline constexpr auto kAttributes = list_of<AnySetting>(kOutputValues, kStepCount, kTeam);

// The names of a step's attributes start with this. It has those of its operator, and the three below.
inline std::string prefix_of_step(int64_t step) { return std::to_string(step) + "."; }
inline constexpr Setting<std::string> kOperator{"operator"};
inline constexpr Setting<Integers> kOperands{"operands"};
inline constexpr Setting<int64_t> kResultCount{"results"};
// In place of a value's number, for an input that the step leaves out.
inline constexpr int64_t kOmitted = -1;

// A step may also be one of these standard operators, as of opset 14. Its result is a view of its first operand.
inline constexpr std::array<std::string_view, 4> kViews{"Reshape", "Flatten", "Squeeze", "Unsqueeze"};
inline constexpr auto kShapeOrAxes = optional<int64_t>(1, "the list of sizes or axes");
inline constexpr Setting<bool> kAllowZero{"allowzero", false};
inline constexpr Setting<int64_t> kFlattenAxis{"axis", 1};
}  // namespace chain

inline constexpr OperatorSpec kChain{"Chain",
                                     {},
                                     {},
                                     chain::kAttributes,
                                     /*may_overwrite_residual=*/false,
                                     /*is_variadic=*/true};

}  // namespace cleave::abi
