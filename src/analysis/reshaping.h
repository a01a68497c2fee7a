// Gives a value another shape with one node and constant operands.
#pragma once

#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

// Whether the node keeps its input's elements in their order: a kReshapes operator, a Transpose that moves only axes
// of size 1, or an Expand that only adds them.
bool only_reshapes(const Node& node);

// The value whose elements this one gives another shape.
Value* before_reshapes(Value* value);
// The value whose elements this one repeats or gives another shape.
Value* before_reshapes_and_expands(Value* value);

// A constant for Reshape's second input, in which 0 copies a size and -1 infers one. `original` is a node known to
// produce `to`, if any: a runtime refuses -1 beside a size of 0, so that may be risked only where it already was.
std::optional<Ints> constant_reshape_target(const Shape& from, const Shape& to, const Node* original = nullptr);

// x itself, or one Reshape, Unsqueeze, Squeeze or Flatten of it. Null if the shape would have to be computed.
Value* add_reshape(Builder& builder, Value* x, const Shape& to, const Node* original = nullptr);

}  // namespace cleave
