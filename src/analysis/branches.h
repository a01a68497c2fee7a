// Which values only one branch of an If needs.
#pragma once

#include "ir/graph.h"

namespace cleave {

// Whether all the readers of one of the graph's values lie in the same branch.
bool is_read_in_one_branch(const Value& input, const Graph& graph);

}  // namespace cleave
