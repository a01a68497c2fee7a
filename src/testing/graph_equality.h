// Compares two graphs whole: operators, attributes, constants and wiring, but not names or the order of nodes.
#pragma once

#include <string>

#include "text/text.h"

namespace cleave::testing {

// Empty if they are the same. A constant that `expected` elides matches any of its type and shape.
std::string first_difference(const ParsedModel& expected, const Graph& actual);

}  // namespace cleave::testing
