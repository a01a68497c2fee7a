// A traced program is right only for the sizes that it was traced for. PyTorch raises for others, and so do we.
#pragma once

#include "formats/common/checks.h"
#include "formats/torch/program.h"

namespace cleave::torch_format {

// Checks the ranges of the inputs' sizes, how derived sizes relate, and the program's guards. The graph must have its
// inputs, and be the one that is being recorded. Returns a warning for each guard that cannot be read.
std::vector<std::string> require_traced_sizes(const Program& program, Checks& checks);

}  // namespace cleave::torch_format
