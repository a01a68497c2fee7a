// What the options of compile and split mean, and which of them go together.
#pragma once

#include "cleave/compile.h"
#include "targets/target.h"

namespace cleave {

// Throws UsageError for options that are malformed, or do not go together.
void check_compile_options(const CompileOptions& options, const TargetDef& target);
// What --disable and --keep ask for.
RewriteOptions rewrite_options(const CompileOptions& options);

}  // namespace cleave
