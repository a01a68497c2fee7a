// One compile, from the source file to the committed output.
#pragma once

#include "compiler/pipeline.h"

namespace cleave {

using Pipeline = std::function<PipelineResult(Model&, Executor&, const PipelineOptions&)>;

// `compile` is this with run_pipeline. Tests pass a pipeline that has a wrong rule.
CompileReport compile_with(const Pipeline& pipeline, const std::string& model, const CompileOptions& options);

}  // namespace cleave
