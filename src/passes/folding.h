// Constant folding.
#pragma once

#include "ops/executor.h"
#include "rewrite/rule.h"

namespace cleave {

// Shape arithmetic is folded from the types, weights by recipes, and all else by `executor`, which must outlive the
// rules. The driver declines a fold that would grow the file; large results are sized up before they are evaluated.
Rules folding_rules(Executor& executor);

}  // namespace cleave
