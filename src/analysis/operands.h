// Questions about a node's neighbours that rules of several families ask.
#pragma once

#include <initializer_list>

#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

bool is_one_of(const Node& node, std::initializer_list<const OpDef*> ops);

// The one node that reads the value, if it reads it once, and is in the same graph and not its end. Otherwise null.
const Node* sole_reader(const Value* value);

// Proved: an elementwise operator on both has the shape of `value`.
bool does_not_widen(const Value* operand, const Value* value);

// Whether runtimes have kernels for our fused operators on this type: f32, and f16, which they widen to it.
bool is_f32_or_f16(DType dtype);

// Whether it comes from a DequantizeLinear. Runtimes look for such operands to choose integer kernels.
bool is_dequantised(const Value* value);

// The same elements, with leading axes of size 1 up to `rank`.
Tensor with_rank(const Tensor& tensor, int64_t rank);

}  // namespace cleave
