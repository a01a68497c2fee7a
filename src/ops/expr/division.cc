#include "ops/expr/division.h"

namespace cleave {

Expr truncated_quotient(Expr a, Expr b) {
  const Expr quotient = a / b;
  return is_float(a->dtype()) ? where(quotient < 0, ceil(quotient), floor(quotient)) : quotient;
}

Expr truncated_remainder(Expr a, Expr b) {
  // With `fmod`, runtimes pass 64-bit integers through doubles.
  if (!is_float(a->dtype())) return a - a / b * b;
  return emit(a.builder(), op::Mod, {a, b}, {{attr::kFmod, true}});
}

Expr floored_quotient(Expr a, Expr b) {
  const Expr quotient = a / b;
  if (is_float(a->dtype())) return floor(quotient);
  // The two kinds of remainder differ just where the quotient was rounded up.
  const Expr rounded_up = ~equal(floored_remainder(a, b), a - quotient * b);
  return quotient - rounded_up.to(a->dtype());
}

Expr floored_remainder(Expr a, Expr b) {
  if (!is_float(a->dtype())) return apply(op::Mod, a, b);
  const Expr rest = truncated_remainder(a, b);
  const Expr signs_differ = (rest < 0) ^ (b < 0);
  return where(~equal(rest, 0) & signs_differ, rest + b, rest);
}

}  // namespace cleave
