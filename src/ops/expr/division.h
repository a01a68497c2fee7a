// The two roundings of a quotient, and the remainders that go with them. Each works on integers and on floats.
#pragma once

#include "ops/expr/expr.h"

namespace cleave {

// Rounds towards zero, as C does.
Expr truncated_quotient(Expr a, Expr b);
// It has the dividend's sign.
Expr truncated_remainder(Expr a, Expr b);

// Rounds down, as Python does.
Expr floored_quotient(Expr a, Expr b);
// It has the divisor's sign.
Expr floored_remainder(Expr a, Expr b);

}  // namespace cleave
