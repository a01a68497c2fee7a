// Tells the models in which the runtime's work for each node, and each fork of its pool, are felt.
#pragma once

#include "ir/graph.h"

namespace cleave {

// Whether its `ai.cleave` nodes are many and short for one sample, as in a network for phones.
bool has_many_short_steps(const Graph& graph);

// Whether the value is the result of an `ai.cleave` node, or such a result under another shape.
bool comes_from_kernel(Value* value);

}  // namespace cleave
