// Functions of one element.
#include <cmath>
#include <limits>
#include <numbers>

#include "aten/families.h"
#include "aten/numerics.h"

namespace cleave::aten {
namespace {

using std::numbers::pi;

Expr of_float(std::string_view op, const Call& c) { return emit(op, {floating(c.self())}); }

Expr round(const Call& c) {
  if (!is_float(c.self().dtype())) return c.self();
  const double decimals = c.real("decimals");
  const double unit = std::pow(10.0, std::fabs(decimals));
  return decimals < 0 ? emit(op::Round, {c.self() / unit}) * unit : emit(op::Round, {c.self() * unit}) / unit;
}

Expr sign(const Call& c) {
  const Expr x = c.self();
  if (x.dtype() == DType::kBool) return x;
  return is_float(x.dtype()) ? where(is_nan(x), 0, emit(op::Sign, {x})) : emit(op::Sign, {x});
}

double largest_finite(DType type) {
  if (type == DType::kF16) return 65504;
  if (type == DType::kBF16) return 0x1.FEp127;
  return type == DType::kF32 ? std::numeric_limits<float>::max() : std::numeric_limits<double>::max();
}

Expr nan_to_num(const Call& c) {
  const Expr x = c.self();
  if (!is_float(x.dtype())) return x;
  const auto given_or = [&](std::string_view name, double fallback) { return c.has(name) ? c[name] : fallback; };
  Expr y = where(is_nan(x), given_or("nan", 0), x);
  y = where(equal(x, HUGE_VAL), given_or("posinf", largest_finite(x.dtype())), y);
  return where(equal(x, -HUGE_VAL), given_or("neginf", -largest_finite(x.dtype())), y);
}

Expr logit(const Call& c) {
  Expr x = floating(c.self());
  if (c.has("eps")) x = where(x < c["eps"], c["eps"], minimum(x, 1 - c["eps"]));
  return log(x / (1 - x));
}

Expr sinc(const Call& c) {
  const Expr angle = floating(c.self()) * pi;
  return where(equal(angle, 0), 1, emit(op::Sin, {angle}) / angle);
}

}  // namespace

Lowerings functions_lowerings() {
  return {
      {"abs absolute(self)", [](const Call& c) { return abs(c.self()); }},
      {"acos arccos(self)", [](const Call& c) { return of_float("Acos", c); }},
      {"acosh arccosh(self)", [](const Call& c) { return of_float("Acosh", c); }},
      {"asin arcsin(self)", [](const Call& c) { return of_float("Asin", c); }},
      {"asinh arcsinh(self)", [](const Call& c) { return of_float("Asinh", c); }},
      {"atan arctan(self)", [](const Call& c) { return of_float("Atan", c); }},
      {"atanh arctanh(self)", [](const Call& c) { return of_float("Atanh", c); }},
      {"ceil(self)", [](const Call& c) { return ceil(c.self()); }},
      {"cos(self)", [](const Call& c) { return of_float("Cos", c); }},
      {"cosh(self)", [](const Call& c) { return of_float("Cosh", c); }},
      {"deg2rad(self)", [](const Call& c) { return c.self() * (pi / 180); }},
      {"erf special_erf(self)", [](const Call& c) { return of_float("Erf", c); }},
      {"erfc special_erfc(self)", [](const Call& c) { return erfc(c.self()); }},
      {"exp(self)", [](const Call& c) { return exp(c.self()); }},
      {"exp2 special_exp2(self)", [](const Call& c) { return power(2, floating(c.self())); }},
      {"expm1 special_expm1(self)", [](const Call& c) { return expm1(c.self()); }},
      {"floor(self)", [](const Call& c) { return floor(c.self()); }},
      {"frac(self)", [](const Call& c) { return c.self() - trunc(c.self()); }},
      {"isfinite(self)", [](const Call& c) { return ~(is_nan(c.self()) | is_inf(c.self())); }},
      {"isinf(self)", [](const Call& c) { return is_inf(c.self()); }},
      {"isnan(self)", [](const Call& c) { return is_nan(c.self()); }},
      {"isneginf(self)", [](const Call& c) { return equal(floating(c.self()), -HUGE_VAL); }},
      {"isposinf(self)", [](const Call& c) { return equal(floating(c.self()), HUGE_VAL); }},
      {"log(self)", [](const Call& c) { return log(c.self()); }},
      {"log10(self)", [](const Call& c) { return log(c.self()) / std::numbers::ln10; }},
      {"log1p special_log1p(self)", [](const Call& c) { return log1p(c.self()); }},
      // In double precision, so that powers of two give whole numbers.
      {"log2(self)",
       [](const Call& c) {
         return (log(c.self().to(DType::kF64)) / std::numbers::ln2).to(floating(c.self()).dtype());
       }},
      {"logit special_logit(self, eps?)", logit},
      {"nan_to_num(self, nan?, posinf?, neginf?)", nan_to_num},
      {"neg negative(self)", [](const Call& c) { return -c.self(); }},
      {"rad2deg(self)", [](const Call& c) { return c.self() * (180 / pi); }},
      {"reciprocal(self)", [](const Call& c) { return of_float("Reciprocal", c); }},
      {"round special_round(self, decimals=0)", round},
      {"rsqrt(self)", [](const Call& c) { return emit(op::Reciprocal, {sqrt(c.self())}); }},
      {"sign sgn(self)", sign},
      {"signbit(self)", [](const Call& c) { return has_sign_bit(c.self()); }},
      {"sin(self)", [](const Call& c) { return of_float("Sin", c); }},
      {"sinc special_sinc(self)", sinc},
      {"sinh(self)", [](const Call& c) { return of_float("Sinh", c); }},
      {"special_ndtr(self)", [](const Call& c) { return (1 + emit(op::Erf, {c.self() / std::numbers::sqrt2})) * 0.5; }},
      {"sqrt(self)", [](const Call& c) { return sqrt(c.self()); }},
      {"square(self)", [](const Call& c) { return power(c.self().to(result_type({c.self(), 2})), 2); }},
      {"tan(self)", [](const Call& c) { return of_float("Tan", c); }},
      {"trunc fix(self)", [](const Call& c) { return trunc(c.self()); }},
  };
}

}  // namespace cleave::aten
