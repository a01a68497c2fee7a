// The one sequence of stages that every model goes through, whatever it was read from.
#pragma once

#include <functional>
#include <map>

#include "cleave/compile.h"
#include "ops/executor.h"
#include "passes/fp16/ranges.h"
#include "rewrite/rewriter.h"

namespace cleave {

inline constexpr int kOldestWritableOpset = 7;

struct PipelineOptions {
  Target target = Target::kCpu;
  Precision precision = Precision::kFp32;
  std::optional<int> opset;
  RewriteOptions rewrite;
  std::function<bool(const Node&)> keeps_fp32;
  // For fp16: runs the meter on the inputs to measure with.
  std::function<void(RangeMeter&)> measure;
  // Called after the stages "canonicalise", "fuse" and "lower".
  std::function<void(std::string_view stage, const Model& model)> after_stage;
};

struct PipelineResult {
  std::map<std::string, int64_t> fired;
  int64_t patch_count = 0;
  std::vector<std::string> warnings;
  std::vector<KeptInFp32> kept_fp32;
};

// Leaves a model that can be written. Throws Error if it cannot be expressed at the opset asked for.
PipelineResult run_pipeline(Model& model, Executor& executor, const PipelineOptions& options);

// The `ai.cleave` operators in a result.
std::map<std::string, int64_t> kernel_operators(const Model& model);

// The key under which a result records a precision other than fp32.
inline constexpr std::string_view kPrecisionProperty = "cleave.precision";

// Every rule that a user can name.
Rules all_rules(Executor& executor);

}  // namespace cleave
