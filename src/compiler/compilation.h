// One compile, from the source file to the committed output.
#pragma once

#include "compiler/pipeline.h"

namespace cleave {

using Pipeline = std::function<PipelineResult(Model&, Executor&, const PipelineOptions&)>;

// Throws UsageError for options that are malformed, or do not go together.
void check_compile_options(const CompileOptions& options);
// What --disable and --keep ask for.
RewriteOptions rewrite_options(const CompileOptions& options);

// `compile` is this with run_pipeline. Tests pass a pipeline that has a wrong rule.
CompileReport compile_with(const Pipeline& pipeline, const std::string& model, const CompileOptions& options);

}  // namespace cleave
