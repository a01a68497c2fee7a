// Any size may be 0, unless the model could not run then.
#pragma once

#include "ir/graph.h"

namespace cleave {

// Finds the inputs' symbols at whose value 0 a convolution would have no result, or a Reshape could not infer its -1,
// and retypes the graph with those symbols at least 1. That decides the rounding of (height - 1) / 2, and lets other
// Reshapes use -1. Subgraphs prove nothing, since they need not run.
void learn_nonempty_sizes(Graph& graph);

}  // namespace cleave
