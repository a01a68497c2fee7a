// Which integers survive being held in 32 bits. Sizes, and positions within them, are taken to.
#pragma once

#include <unordered_set>

#include "ir/graph.h"

namespace cleave::openvino {

// A 64-bit integer that comes from the inputs is proved to fit, or else gets a check that fails the run. Hashing and
// dividing are for large numbers, so there, as for a constant that does not fit, it throws Error instead.
//
// Returns the nodes whose integer operands may be too large for a float32 to hold exactly.
std::unordered_set<const Node*> guard_narrowed_integers(Graph& graph);

}  // namespace cleave::openvino
