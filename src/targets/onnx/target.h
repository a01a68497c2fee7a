// The `onnx` target: standard operators only.
#pragma once

#include "targets/target.h"

namespace cleave {

const TargetDef& onnx_target();

// What most targets write.
extern const FileFormat kOnnxFile;

}  // namespace cleave
