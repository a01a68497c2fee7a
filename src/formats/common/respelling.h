// Replaces nodes of a finished translation where a runtime would lack them, or would answer otherwise than the source.
// What a node needs depends on what reads it, so this cannot be done while translating.
#pragma once

#include <functional>
#include <set>

#include "aten/tensors.h"
#include "formats/common/read_result.h"

namespace cleave {

// Gives what stands for the node's outputs, or nothing to leave it alone. What it records goes before the node.
using Respelling = std::function<aten::Exprs(const Node& node)>;

// Offers it each node once, those of subgraphs included. Returns whether any was replaced.
bool respell(Graph& graph, const Respelling& respelling);

// In edge_values.cc: NaN, empty axes, the tails of functions and large integers give what the frameworks give.
void keep_edge_values(Graph& graph, bool pools_keep_nan);

// In kernel_types.cc: each operator gets an element type that ONNX allows and ONNX Runtime has a kernel for. Returns
// the operators on float64 that have to compute in float32.
std::set<std::string> use_types_with_kernels(Graph& graph);

// Both of those, as the last step of a reader.
void finish_translation(ReadResult& result);

}  // namespace cleave
