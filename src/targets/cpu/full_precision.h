// Finds the layers that need all 24 bits of their operands, from the graph alone. Matrix tiles keep about 17.
#pragma once

#include <string_view>
#include <unordered_map>

#include "ir/graph.h"

namespace cleave {

// Each such node, and why. Its subgraphs are covered too.
using FullPrecision = std::unordered_map<const Node*, std::string_view>;
FullPrecision find_full_precision_layers(const Graph& graph);

// Those of them that 16-bit integers cannot serve either, whatever the data is.
FullPrecision find_raw_feature_layers(const Graph& graph);
// The nodes that the size of some tensor is computed from. Any error there may give an output of another shape.
FullPrecision find_size_deciding_nodes(const Graph& graph);

// If so, a part of the graph cannot tell by itself which of its layers those are.
bool has_layers_whose_readers_need_full_precision(const Graph& graph);

}  // namespace cleave
