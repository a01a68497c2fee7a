// A model in float16 or bfloat16 computes in float32, as ONNX Runtime's CPU provider would have it, and so reaches the
// kernels. Its inputs, its outputs and its tables of embeddings keep their type.
#pragma once

#include "targets/stage.h"

namespace cleave {

// For a canonical graph. They leave alone one that has no 16-bit product.
Steps widening_steps(const StageContext& context);

}  // namespace cleave
