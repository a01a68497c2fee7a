// One compile, from the source file to the committed output.
#pragma once

#include "targets/target.h"

namespace cleave {

// `compile` is this with the registered target that the options name. Tests pass targets of their own.
// `data_file` names an ONNX result's weights, for a folder in which that name is known to be free.
CompileReport compile_for(const TargetDef& target, const std::string& model, const CompileOptions& options,
                          const std::string& data_file = "");

}  // namespace cleave
