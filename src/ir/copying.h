// Copies some of a graph's nodes into another. It shares its code, in builder.cc, with inlining.
#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace cleave {

using ValueMap = std::unordered_map<const Value*, Value*>;

// Appends the nodes, subgraphs and all, to `target`. `copies` says what stands for the values that they read from
// elsewhere, constants aside, and gains their outputs.
void copy_nodes(std::span<const Node* const> nodes, Graph& target, ValueMap& copies);

}  // namespace cleave
