// How much of a compiled model's work the kernel library does not speed up.
#pragma once

#include "ir/graph.h"

namespace cleave {

// From 0 to 1: the share of a run that is not spent in `ai.cleave` operators. It is estimated from each node's
// arithmetic and the bytes that it moves, for a batch of one.
double runtime_share(const Graph& graph);

}  // namespace cleave
