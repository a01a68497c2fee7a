// Functions whose obvious spelling goes wrong at the edges: in the tails, at NaN, or for large integers.
#pragma once

#include "aten/tensors.h"

namespace cleave::aten {

// True for -0 too.
Expr has_sign_bit(Expr x);
Expr expm1(Expr x);
// Accurate relative to its result, however small that is.
Expr erfc(Expr x);
Expr atan2(Expr y, Expr x);
Expr hypot(Expr a, Expr b);

// ArgMax or ArgMin, for which the first NaN wins.
Expr position_of_extreme(const OpDef& op, Expr x, int64_t axis, bool keep);

// Runtimes reduce integers as floats, which drops the low bits of large ones. These two do not. `axes` are sorted and
// counted from the front.
Expr integer_sum(Expr x, const Ints& axes, bool keep);
Expr integer_product(Expr x, const Ints& axes, bool keep);

// The size along the axis may vary.
Expr cumulative_product(Expr x, int64_t axis);

}  // namespace cleave::aten
