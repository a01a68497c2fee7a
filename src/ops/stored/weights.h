// The bodies' view of packed weights. A runtime folds these nodes when it loads a file.
#pragma once

#include "abi/parts.h"
#include "ops/expr/expr.h"

namespace cleave {

// The sizes of a tensor of weights. Throws Error unless they are fixed, and at least `least_rank`.
Ints fixed_sizes(const Value& weights, int64_t least_rank);
// Throws Error if the node leaves it out.
Expr needed_input(Builder& builder, const Node& node, const abi::Port& port);
// Drops the zeros that fill the last panel, along an axis that has whole panels.
Expr without_padding(Expr weights, int64_t axis, int64_t channels);
// The inputs of the float32 operator that a node with 16-bit weights stands for.
Values with_float_weights(Builder& builder, const Node& node, std::initializer_list<abi::Int16Weights> matrices);

// The low and the high four bits of each byte, as floats.
Exprs halves_of(Expr bytes);

}  // namespace cleave
