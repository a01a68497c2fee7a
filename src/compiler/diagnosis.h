// Finds out why a result differs from its source, by bisecting over the rewrites and then over the nodes.
#pragma once

#include "compiler/checking.h"
#include "compiler/pipeline.h"

namespace cleave {

// A compile whose result differs.
struct Mismatch {
  const Source& source;
  const CompileOptions& options;
  PipelineOptions pipeline;
  int64_t patch_count;
  Executor& executor;
  Checker& checker;
  // For scratch files.
  std::string folder;
};

// Names the first faulty rewrite, or the layers that a lower precision spoils, and the flag that avoids it.
std::string diagnose(Mismatch mismatch);

}  // namespace cleave
