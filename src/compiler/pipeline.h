// The one sequence of stages that every model goes through, whatever it was read from.
#pragma once

#include <functional>
#include <map>

#include "cleave/compile.h"
#include "ops/executor.h"
#include "rewrite/rewriter.h"

namespace cleave {

struct PipelineOptions {
  Target target = Target::kCpu;
  std::optional<int> opset;
  RewriteOptions rewrite;
  // Called after the stages "canonicalise", "fuse" and "lower".
  std::function<void(std::string_view stage, const Model& model)> after_stage;
};

struct PipelineResult {
  std::map<std::string, int64_t> fired;
  int64_t patch_count = 0;
  std::vector<std::string> warnings;
};

// Leaves a model that can be written. Throws Error if it cannot be expressed at the opset asked for.
PipelineResult run_pipeline(Model& model, Executor& executor, const PipelineOptions& options);

// Every rule that a user can name.
Rules all_rules(Executor& executor);

}  // namespace cleave
