// Checks the invariants that every stage may rely on.
#pragma once

#include "ir/graph.h"

namespace cleave {

// Throws InternalError for a value read before it is computed, a wrong use list, or a dead node.
void check_invariants(const Graph& graph);

}  // namespace cleave
