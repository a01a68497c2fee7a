// A pipeline as data: stages, each a list of steps. compiler/pipeline.cc runs them.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cleave/compile.h"
#include "ops/executor.h"
#include "rewrite/rewriter.h"

namespace cleave {

struct Laboratory;
struct TargetDef;
const TargetDef& default_target();

// Runs a model on one sample, and returns each output's tensors. Throws Error if the model refuses the sample.
using RunSample = std::function<std::vector<std::vector<Tensor>>(const std::map<std::string, Tensor>& inputs)>;

struct PipelineOptions {
  const TargetDef* target = &default_target();
  Precision precision = Precision::kFp32;
  std::optional<int> opset;
  RewriteOptions rewrite;
  // The nodes that the user has exempted from a lower precision. It may be null.
  std::function<bool(const Node&)> keeps_fp32;
  // Hands each calibration sample to its argument in turn. Only a precision that calibrates may call it.
  std::function<void(const RunSample&)> for_each_sample;
  // For a precision's `quantisation` stage.
  const Laboratory* laboratory = nullptr;
  double max_error = 0;
  // What the choice of layers aims at. It is a little lower, since the finished file rounds a few numbers otherwise.
  double aimed_error = 0;
  // The model is one segment of a split, and a later segment may need every bit of its results.
  bool has_exact_readers = false;
  std::function<void(std::string_view stage, const Model& model)> after_stage;
};

struct PipelineResult {
  // How often each rule fired.
  std::map<std::string, int64_t> fired;
  // Without the forced patches.
  int64_t patch_count = 0;
  std::vector<std::string> warnings;
  std::vector<KeptInFp32> kept_fp32;
  Quantisation quantisation;
};

// What stages are made from. It outlives them, so their rules and actions may refer to it.
struct StageContext {
  Executor& executor;
  const PipelineOptions& options;
  PipelineResult& result;
};

// Either rules, which run together until none fires, or an action.
struct Step {
  // --disable turns these off, even in a forced step.
  Rules rules;
  Legality legality = Legality::kWritable;
  // For a forced step: the rules without which the model could not be written. They are tried after the others.
  Rules required;
  // Work on the model as a whole: a check, or an analysis or a measurement that later rules read.
  std::function<void(Model&)> action;
  // If this is set, the step runs only where it says so.
  std::function<bool()> is_needed;
};
using Steps = std::vector<Step>;

struct Stage {
  // For --print-after.
  std::string_view name;
  Steps steps;
};
// Making them does no work and needs no model, since they are also made only to list their rules.
using Stages = std::vector<Stage>;

}  // namespace cleave
