// The meaning of UnfoldDepth's attributes, which a Convolution may have too.
#pragma once

#include "operators/unfold_depth/unfold_depth.h"
#include "ops/expr/expr.h"

namespace cleave {

// Of the node's first input. Throws Error if the attributes are not valid.
Shape unfolded_shape(const Node& node);
Expr unfolded_input(Builder& builder, const Node& node);

}  // namespace cleave
