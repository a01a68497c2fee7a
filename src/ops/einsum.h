// An Einsum equation, spelled out.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/node.h"

namespace cleave {

// One letter for each axis. Ellipses have been replaced by letters, and an implicit result made explicit.
struct Equation {
  std::vector<std::string> operands;
  std::string result;
};

// Empty if an operand's rank is unknown. Throws Error if the equation does not fit the operands.
std::optional<Equation> equation_of(const Node& einsum);

}  // namespace cleave
