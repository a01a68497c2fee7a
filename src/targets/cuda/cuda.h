// The `cuda` target: maps what ONNX Runtime's CUDA provider runs faster onto its `com.microsoft` operators.
#pragma once

#include "rewrite/rewriter.h"

namespace cleave {

// The oldest opset that this target writes, unless a node cannot be raised to it.
inline constexpr int kOldestCudaOpset = 18;

// The target's own rules, for listing them.
Rules cuda_rules();

// For a canonical, fused graph in its final precision. `cleanup` is the folding and canonical rules.
void lower_to_cuda(Rewriter& rewriter, const Rules& cleanup);

}  // namespace cleave
