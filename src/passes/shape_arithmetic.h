// Shape tensors that cannot be constants are computed anew from what inference knows of their contents.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// Each size is read from the earliest value that has it, so that equal shapes share their nodes, and so that a Shape
// does not hold on to the inner value of a pattern.
Rules shape_arithmetic_rules();

}  // namespace cleave
