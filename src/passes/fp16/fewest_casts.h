// Divides a graph between fp16 and fp32 so that the fewest tensors cross the border.
#pragma once

#include <unordered_set>

#include "passes/fp16/needs.h"

namespace cleave {

// The nodes for fp16: every layer that has no reason against it, and of the others as many as the fewest Casts allow.
std::unordered_set<const Node*> choose_fp16_nodes(const Graph& graph, const Reasons& reasons);

}  // namespace cleave
