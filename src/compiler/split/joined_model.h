// A split model's segments as one model again, to look at, to make inputs for, or to compile.
#pragma once

#include "formats/common/read_result.h"
#include "formats/onnx/onnx.h"

namespace cleave {

// Throws Error for a file that is missing, has the wrong hash, or does not take and give what the manifest says.
ReadResult read_joined_model(const std::string& manifest_path, const onnx_format::ReadOptions& options);

}  // namespace cleave
