// The arithmetic of Exprs: PyTorch's where a tensor takes part, and Python's among numbers.
#include <algorithm>
#include <cmath>

#include "aten/expr.h"
#include "base/error.h"
#include "ops/expr/division.h"

namespace cleave::aten {
namespace {

bool are_numbers(Expr a, Expr b) { return a.is_number() && b.is_number(); }
bool any_float(Expr a, Expr b) { return is_float(a.dtype()) || is_float(b.dtype()); }
bool are_real_literals(Expr a, Expr b) { return a.is_literal() && b.is_literal() && any_float(a, b); }
// Whether `neutral` is the literal that leaves `x` as it is, its type included.
bool leaves_alone(Expr x, Expr neutral, int number) {
  if (!neutral.is_literal() || !neutral.is(number)) return false;
  return is_float(x.dtype()) || (is_integer(x.dtype()) && !is_float(neutral.dtype()));
}

// Whether rounding a number, or a wider tensor of rank 0, to float16 could lose more than its last digits.
bool may_leave_half_range(Expr x) {
  if (!x.is_number() && (x.dtype() == DType::kF16 || !x.value()->has_rank(0))) return false;
  const auto known = x.known();
  if (!known) return x.dtype() != DType::kBool;
  return std::isnormal(*known) && (std::fabs(*known) < 0x1p-14 || std::fabs(*known) > 65504);
}

Expr binary(const OpDef& op, Expr a, Expr b) {
  // PyTorch multiplies and divides float16 by a number in float32.
  const bool scales = &op == &op::Mul || &op == &op::Div;
  if (scales && result_type({a, b}) == DType::kF16 && (may_leave_half_range(a) || may_leave_half_range(b))) {
    return emit(op, {a.to(DType::kF32), b.to(DType::kF32)}).to(DType::kF16);
  }
  if (!are_numbers(a, b)) return emit(op, promoted({a, b}));
  const DType type = any_float(a, b) ? DType::kF64 : DType::kI64;
  return Expr::item(emit(op, {a.to(type), b.to(type)}));
}

Expr comparison(const OpDef& op, Expr a, Expr b) {
  if (a.dtype() != DType::kBool || b.dtype() != DType::kBool || &op == &op::Equal) return binary(op, a, b);
  return binary(op, a.to(DType::kI32), b.to(DType::kI32));
}

Expr logic(const OpDef& logical, std::string_view bitwise, Expr a, Expr b) {
  const Exprs operands = promoted({a, b});
  const Expr result = emit(operands[0].dtype() == DType::kBool ? logical : standard_op(bitwise), operands);
  return are_numbers(a, b) ? Expr::item(result) : result;
}

Expr unary(const OpDef& op, Expr x) {
  const Expr result = emit(op, {x.value()});
  return x.is_number() ? Expr::item(result) : result;
}

// A formula of ops/expr, on operands that are promoted and then widened as `op` needs them.
Expr promoting(cleave::Expr (*formula)(cleave::Expr, cleave::Expr), const OpDef& op, Expr a, Expr b) {
  const DType of_numbers = any_float(a, b) ? DType::kF64 : DType::kI64;
  const DType type = are_numbers(a, b) ? of_numbers : result_type({a, b});
  const auto operand = [&](Expr x) { return x.to(type).to(working_type(op, type)).plain(); };
  const cleave::Expr first = operand(a);
  const Expr result = folded(formula(first, operand(b))).to(type);
  return are_numbers(a, b) ? Expr::item(result) : result;
}

Expr integer_power(Expr base, int64_t exponent) {
  if (exponent == 1) return base;
  const Expr square = integer_power(base * base, exponent / 2);
  return exponent % 2 == 0 ? square : square * base;
}

}  // namespace

Expr operator+(Expr a, Expr b) {
  if (are_real_literals(a, b)) return *a.known() + *b.known();
  if (are_numbers(a, b) && leaves_alone(a, b, 0)) return a;
  return binary(op::Add, a, b);
}

Expr operator-(Expr a, Expr b) {
  if (are_real_literals(a, b)) return *a.known() - *b.known();
  return leaves_alone(a, b, 0) ? a : binary(op::Sub, a, b);
}

Expr operator*(Expr a, Expr b) {
  if (are_real_literals(a, b)) return *a.known() * *b.known();
  if (leaves_alone(a, b, 1)) return a;
  return leaves_alone(b, a, 1) ? b : binary(op::Mul, a, b);
}

Expr operator/(Expr a, Expr b) {
  if (a.is_literal() && b.is_literal()) return *a.known() / *b.known();
  if (!any_float(a, b)) a = floating(a);
  if (!are_numbers(a, b) && !is_float(result_type({a, b}))) b = floating(b);
  return leaves_alone(a, b, 1) ? a : binary(op::Div, a, b);
}

Expr operator-(Expr x) { return x.is_literal() ? x * -1 : unary(op::Neg, x); }

Expr floor_divide(Expr a, Expr b) {
  if (any_float(a, b)) {
    // floor(a / b) would be one too many where the quotient rounds up to a whole number, as 1 / 0.1 does.
    const Expr whole = unary(op::Round, (a - remainder(a, b)) / b);
    return where(is_nan(whole), a / b, whole);
  }
  if (b.is(0)) fail("it divides an integer by 0");
  if (leaves_alone(a, b, 1)) return a;
  if (!are_numbers(a, b)) return promoting(floored_quotient, op::Div, a, b);
  // Shape inference can follow these forms, which matters for sizes.
  const bool truncation_is_floor = a.symbolic().lower_bound() >= 0 && b.symbolic().lower_bound() >= 0;
  return binary(op::Div, truncation_is_floor ? a : a - remainder(a, b), b);
}

Expr remainder(Expr a, Expr b) {
  if (!any_float(a, b) && b.is(0)) fail("it divides an integer by 0");
  return promoting(floored_remainder, op::Mod, a, b);
}

Expr power(Expr base, Expr exponent) {
  if (are_real_literals(base, exponent)) return std::pow(*base.known(), *exponent.known());
  // Runtimes raise integers in double precision, which drops the low bits of large results.
  if (!any_float(base, exponent) && exponent.is_literal() && *exponent.known() > 0) {
    return integer_power(base, *exponent.known_integer());
  }
  if (exponent.is_literal() && exponent.is(0.5)) return sqrt(base);
  return binary(op::Pow, base, exponent);
}

Expr minimum(Expr a, Expr b) {
  return are_real_literals(a, b) ? std::min(*a.known(), *b.known()) : binary(op::Min, a, b);
}

Expr maximum(Expr a, Expr b) {
  return are_real_literals(a, b) ? std::max(*a.known(), *b.known()) : binary(op::Max, a, b);
}

Expr clamp(Expr x, Expr low, Expr high) {
  const auto is_plain = [](Expr bound) { return !bound || (bound.is_literal() && !std::isnan(*bound.known())); };
  // Clip fills a missing bound with the largest finite number, which would clamp infinities.
  if (low && high && is_plain(low) && is_plain(high) && !x.is_number()) return emit(op::Clip, promoted({x, low, high}));
  if (low) x = maximum(x, low);
  return high ? minimum(x, high) : x;
}

Expr equal(Expr a, Expr b) { return are_real_literals(a, b) ? a.known() == b.known() : comparison(op::Equal, a, b); }
Expr operator<(Expr a, Expr b) { return are_real_literals(a, b) ? a.known() < b.known() : comparison(op::Less, a, b); }
Expr operator<=(Expr a, Expr b) { return comparison(op::LessOrEqual, a, b); }
Expr operator>(Expr a, Expr b) { return comparison(op::Greater, a, b); }
Expr operator>=(Expr a, Expr b) { return comparison(op::GreaterOrEqual, a, b); }
Expr operator&(Expr a, Expr b) { return logic(op::And, "BitwiseAnd", a, b); }
Expr operator|(Expr a, Expr b) { return logic(op::Or, "BitwiseOr", a, b); }
Expr operator^(Expr a, Expr b) { return logic(op::Xor, "BitwiseXor", a, b); }
Expr operator~(Expr x) { return unary(x.dtype() == DType::kBool ? op::Not : standard_op("BitwiseNot"), x); }

Expr where(Expr condition, Expr yes, Expr no) {
  if (condition.is_number() && are_numbers(yes, no)) {
    const DType type = any_float(yes, no) ? DType::kF64 : result_type({yes, no});
    return Expr::item(emit(op::Where, {condition.to(DType::kBool), yes.to(type), no.to(type)}));
  }
  const Exprs choices = promoted({yes, no});
  return emit(op::Where, {condition.to(DType::kBool), choices[0], choices[1]});
}

Expr abs(Expr x) { return unary(op::Abs, x); }

Expr floor(Expr x) {
  if (!is_float(x.dtype())) return x;
  return x.is_literal() ? std::floor(*x.known()) : unary(op::Floor, x);
}

Expr ceil(Expr x) {
  if (!is_float(x.dtype())) return x;
  return x.is_literal() ? std::ceil(*x.known()) : unary(op::Ceil, x);
}

Expr trunc(Expr x) { return is_float(x.dtype()) ? where(x < 0, ceil(x), floor(x)) : x; }
Expr sqrt(Expr x) { return x.is_literal() ? std::sqrt(*x.known()) : unary(op::Sqrt, floating(x)); }
Expr exp(Expr x) { return unary(op::Exp, floating(x)); }
Expr log(Expr x) { return x.is_literal() ? std::log(*x.known()) : unary(op::Log, floating(x)); }

// The last factor undoes the rounding of 1 + x.
Expr log1p(Expr x) {
  x = floating(x);
  const Expr sum = x + 1;
  return where(equal(sum, 1) | equal(sum, HUGE_VAL), x, log(sum) * (x / (sum - 1)));
}

Expr is_nan(Expr x) { return unary(op::IsNaN, floating(x)); }
Expr is_inf(Expr x) { return equal(abs(floating(x)), HUGE_VAL); }

}  // namespace cleave::aten
