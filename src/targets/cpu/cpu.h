// The rules of the `cpu` target that tests of the kernels use too.
#pragma once

#include "rewrite/rewriter.h"

namespace cleave {

// For a lowered graph. They change more than rounding, and are for `--precision fast` alone.
Rules int16_rules(const std::function<bool(const Node&)>& keeps_fp32 = nullptr);

}  // namespace cleave
