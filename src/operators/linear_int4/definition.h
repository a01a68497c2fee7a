// The weights that LinearInt4's codes stand for.
#pragma once

#include "operators/linear/definition.h"

namespace cleave {

// From the codes [columns, K / 8, 4] and the blocks [columns, K / 32] to whole floats [columns, K].
Expr expand_codes(Expr codes, Expr blocks);

}  // namespace cleave
