// What the definitions of a Linear have in common, whatever the number format of its weights.
#pragma once

#include "ops/expr/expr.h"
#include "ops/stored/definition.h"

namespace cleave {

Types infer_linear(const Node& node);
Dim linear_flops(const Node& node);

template <const abi::OperatorSpec& kSpec>
OpDef linear_operator(Values (*decompose)(const Node& node, Builder& builder)) {
  return stored_operator<kSpec, infer_linear>(
      {.traits = kComputeBound | kHasEpilogue | kLinearLayer, .flops = linear_flops, .decompose = decompose});
}

// For bodies: what the node multiplies, which is its input after any norm.
Expr linear_operand(const Node& node, Builder& builder);
// For bodies: the result, from the products with the weights and with the gate's. `gate` is null if there is none.
Expr finish_linear(const Node& node, Expr sum, Expr gate);

}  // namespace cleave
