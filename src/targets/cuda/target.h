// The `cuda` target: maps what ONNX Runtime's CUDA provider runs faster onto its `com.microsoft` operators.
#pragma once

#include "targets/target.h"

namespace cleave {

const TargetDef& cuda_target();

}  // namespace cleave
