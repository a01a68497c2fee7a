// Copies a graph, or some of its nodes, into another. It shares its code, in builder.cc, with inlining.
#pragma once

#include <unordered_map>

#include "ir/graph.h"

namespace cleave {

using ValueMap = std::unordered_map<const Value*, Value*>;

// Appends the nodes, subgraphs and all, to `target`. `copies` says what stands for the values that they read from
// elsewhere, constants aside, and gains their outputs.
void copy_nodes(std::span<const Node* const> nodes, Graph& target, ValueMap& copies);

// Fills the empty `target` with the source's inputs, nodes and outputs. Every value keeps its type as it is known now.
void clone_graph(const Graph& source, Graph& target);

}  // namespace cleave
