// What the options of compile and split mean, and which of them go together.
#pragma once

#include "cleave/compile.h"
#include "rewrite/rewriter.h"

namespace cleave {

// Throws UsageError for options that are malformed, or do not go together.
void check_compile_options(const CompileOptions& options);
// What --disable and --keep ask for.
RewriteOptions rewrite_options(const CompileOptions& options);

// Whether the model is run on some inputs to find what fits in fp16.
bool measures_ranges(const CompileOptions& options);

}  // namespace cleave
