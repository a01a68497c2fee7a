// Runs a target's stages on a model, whatever it was read from.
#pragma once

#include "targets/registry.h"

namespace cleave {

inline constexpr int kOldestWritableOpset = 7;

// Leaves the finished graph, in ONNX's terms. Throws Error if it cannot be expressed at the opset asked for.
PipelineResult run_pipeline(Model& model, Executor& executor, const PipelineOptions& options);

// Runs the precision's `quantisation` stage on that graph, and adds to `result`.
void quantise(Model& model, Executor& executor, const PipelineOptions& options, PipelineResult& result);

// Turns the graph into the operators of the target's file format, if that is not ONNX, and adds to `result`.
void lower_for_file(Model& model, Executor& executor, const PipelineOptions& options, PipelineResult& result);

// The `ai.cleave` operators in a result.
std::map<std::string, int64_t> kernel_operators(const Model& model);

}  // namespace cleave
