// One compile, from the source file to the committed output.
#pragma once

#include "targets/target.h"

namespace cleave {

// `compile` is this with the registered target that the options name. Tests pass targets of their own.
// `data_file` is for an ONNX result in a folder in which its names are known to be free.
CompileReport compile_for(const TargetDef& target, const std::string& model, const CompileOptions& options,
                          const onnx_format::DataFileLayout& data_file = {});

}  // namespace cleave
