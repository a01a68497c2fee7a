// Runtimes compute a chain of f16 operators in f32, and round once at its end. Folding must do the same, or it would
// lose digits that the source keeps, as in Log(1 + tiny).
#pragma once

#include "ops/executor.h"
#include "rewrite/rule.h"

namespace cleave {

// Whether the node does arithmetic on small f16 tensors.
bool is_half_arithmetic(const Node& node);

// For such a node: whether all its readers will be folded too, and can take it in.
bool is_inside_half_chain(const Node& node);

// For such a node: its result, if only constants and more such nodes lead to it.
std::optional<Tensor> evaluate_half_chain(const Node& node, Patch& patch, Executor& executor);

}  // namespace cleave
