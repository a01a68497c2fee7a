// What a result needs on the machine that runs it.
#pragma once

#include <memory>

#include "base/output.h"
#include "cleave/compile.h"

namespace cleave {

// A copy of the kernel library for this folder, whose path goes into the report.
std::unique_ptr<StagedOutput> stage_kernel_library(const std::string& folder, CompileReport& report);

// Takes the bodies out of a written result that requires the kernels, and counts its size again.
void remove_bodies_if_required(const std::string& path, CompileReport& report);

}  // namespace cleave
