// Finds out why a result differs from its source, by compiling again with fewer rewrites.
#pragma once

#include "compiler/checking.h"
#include "compiler/pipeline.h"

namespace cleave {

// Compiles the source again. Throws Error if so few rewrites cannot reach the opset asked for.
using Replay = std::function<PipelineResult(Model& model, const PipelineOptions& options)>;

struct Inquiry {
  const Source& source;
  const CompileOptions& options;
  // As they were for the result that differs.
  PipelineOptions pipeline_options;
  int64_t patch_count;
  Replay replay;
  Checker& checker;
  // For scratch files.
  std::string folder;
};

// Names the first faulty rewrite, or the layers that a lower precision spoils, and the flag that avoids it.
std::string blame(Inquiry inquiry);

}  // namespace cleave
