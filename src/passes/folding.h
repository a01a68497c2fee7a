// Constant folding.
#pragma once

#include "ops/executor.h"
#include "rewrite/rule.h"

namespace cleave {

// Shape arithmetic is folded from the types, weights by recipes, and all else by `executor`, which must outlive the
// rules. The driver declines a fold that would grow the file; large results are sized up before they are evaluated.
Rules folding_rules(Executor& executor);

// For a model that was compiled with `fast`: its 16-bit weights become floats again, so that the kernels can take them.
Rules weight_widening_rules();

}  // namespace cleave
