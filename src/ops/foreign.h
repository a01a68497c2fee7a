// Shapes and costs of operators outside the table: ONNX Runtime's own, those of ai.onnx.ml, and quantised products.
#pragma once

#include "ir/op_def.h"

namespace cleave {

// Sets `infer` and `flops` where they are known. The operator stays opaque if it is, but what follows it can be fused.
// Neither function throws, since whether such a node is valid is the runtime's to say.
void describe_foreign_op(OpDef& op);

// ONNX Runtime's product with weights of a few bits, in blocks.
const OpDef& matmul_nbits();

}  // namespace cleave
