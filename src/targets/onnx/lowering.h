// The `onnx` target: standard operators only. Other targets end with this too, for what they do not map.
#pragma once

#include "rewrite/rewriter.h"

namespace cleave {

// Decomposes each node that the model's opset cannot hold as one operator.
void decompose_unwritable_nodes(Rewriter& rewriter);

// The first node that could not be written at `opset` even by decomposing it, and why; empty if there is none.
std::string obstacle_to_opset(const Model& model, int opset);

}  // namespace cleave
