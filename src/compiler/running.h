// What run, compare and bench share.
#pragma once

#include "cleave/run.h"
#include "compiler/source.h"

namespace cleave {

// As a user's program would open it: optimised, and with our kernels if it has a use for them.
SessionOptions session_for(const Source& source, const RunOptions& options);

// Throws Error for a name in `dims` that no input has.
void check_dims(const Source& source, const RunOptions& options);

std::vector<TensorInfo> describe(const std::vector<Port>& ports, const Values& values);

// The first is the baseline.
BenchReport bench_sources(const std::vector<Source*>& sources, const BenchOptions& options);

}  // namespace cleave
