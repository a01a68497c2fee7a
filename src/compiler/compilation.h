// One compile, from the source file to the committed output.
#pragma once

#include "targets/target.h"

namespace cleave {

// `compile` is this with the registered target that the options name. Tests pass targets of their own.
CompileReport compile_for(const TargetDef& target, const std::string& model, const CompileOptions& options);

}  // namespace cleave
