// Folds a whole computation on constants, where a step alone would grow the file and the whole does not. NFNet and BiT
// standardise their weights in such a way.
#pragma once

#include "ops/executor.h"
#include "rewrite/rule.h"

namespace cleave {

// The root is any of the computation's first steps.
Outcome fold_constant_chain(const Node& root, Patch& patch, Executor& executor);

}  // namespace cleave
