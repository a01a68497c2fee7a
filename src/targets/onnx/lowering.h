// Spells operators out in standard ones. Every target that writes ONNX ends with this, for what it does not map.
#pragma once

#include "targets/stage.h"

namespace cleave {

// Decomposes each node that the model's opset cannot hold as one operator.
Step decompose_step();
// The same outside a pipeline.
void decompose_unwritable_nodes(Rewriter& rewriter);

// The first node that could not be written at `opset` even by decomposing it, and why; empty if there is none.
std::string obstacle_to_opset(const Model& model, int opset);

}  // namespace cleave
