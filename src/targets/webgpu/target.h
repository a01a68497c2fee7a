// `--target webgpu`: for ONNX Runtime's WebGPU provider, on any GPU and in the browser.
#pragma once

#include "targets/target.h"

namespace cleave {

const TargetDef& webgpu_target();

}  // namespace cleave
