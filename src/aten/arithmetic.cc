// Arithmetic, comparison and logic on broadcast tensors.
#include <cmath>

#include "aten/families.h"
#include "aten/numerics.h"

namespace cleave::aten {
namespace {

Expr scaled(Expr x, Expr alpha) { return alpha.is(1) ? x : x * alpha; }
Expr truth(Expr x) { return x.to(DType::kBool); }
Exprs floats(const Call& c) { return promoted({floating(c.self()), c["other"]}); }

Expr add(const Call& c) {
  const Exprs terms = promoted({c.self(), c["other"]});
  return terms[0] + scaled(terms[1], c["alpha"]).to(terms[0].dtype());
}

Expr subtract(Expr a, Expr b, Expr alpha) {
  const Exprs terms = promoted({a, b});
  return terms[0] - scaled(terms[1], alpha);
}

Expr divide(const Call& c) {
  const std::string& mode = c.text("rounding_mode");
  if (mode.empty()) return c.self() / c["other"];
  if (mode == "floor") return floor_divide(c.self(), c["other"]);
  if (is_integer(result_type({c.self(), c["other"]})) && c["other"].is(0)) fail("it divides an integer by 0");
  return trunc(emit(op::Div, promoted({c.self(), c["other"]})));
}

Expr fmod(const Call& c) {
  const Exprs operands = promoted({c.self(), c["other"]});
  if (is_float(operands[0].dtype())) return emit(op::Mod, operands, {{attr::kFmod, true}});
  if (operands[1].is(0)) fail("it divides an integer by 0");
  return operands[0] - emit(op::Div, operands) * operands[1];
}

Expr pow(const Call& c) {
  const DType type = result_type({c.self(), c["exponent"]});
  const Expr base = c.self().to(type);
  const Expr exponent = c["exponent"];
  if (is_float(type) || exponent.is_literal()) return power(base, exponent);
  // The reciprocal of an integer is 0, unless that is 1 or -1.
  return where((exponent < 0) & ~equal(abs(base), 1), 0, power(base, abs(exponent)));
}

Expr lerp(const Call& c) {
  const Expr span = c["end"] - c.self();
  // Counting from the nearer end makes both ends exact.
  const Expr weight = c["weight"];
  if (weight.is_literal())
    return std::fabs(*weight.known()) < 0.5 ? c.self() + weight * span : c["end"] - span * (1 - weight);
  return where(abs(weight) < 0.5, c.self() + weight * span, c["end"] - span * (1 - weight));
}

Expr log_add_exp(const Call& c) {
  const Expr gap = where(equal(c.self(), c["other"]), 0, abs(c.self() - c["other"]));
  return maximum(c.self(), c["other"]) + log1p(exp(-gap));
}

Expr is_close(const Call& c) {
  const Expr a = c.self();
  const Expr b = c["other"];
  const Expr gap = abs(floating(a) - floating(b));
  const Expr close = equal(a, b) | (~is_inf(gap) & (gap <= c["atol"] + abs(c["rtol"] * floating(b))));
  return c.flag("equal_nan") ? close | (is_nan(a) & is_nan(b)) : close;
}

Expr ignoring_nan(const Call& c, Expr (*choose)(Expr, Expr)) {
  const Exprs x = promoted({c.self(), c["other"]});
  return where(is_nan(x[0]), x[1], where(is_nan(x[1]), x[0], choose(x[0], x[1])));
}

// BitShift takes only unsigned types.
Expr power_of_two(const Call& c) {
  const Expr one = Expr(1).to(DType::kU64);
  return emit("BitShift", {one, c["other"].to(DType::kU64)}, {{attr::kDirection, "LEFT"}}).to(DType::kI64);
}

Expr shift_left(const Call& c) {
  return (c.self().to(DType::kI64) * power_of_two(c)).to(result_type({c.self(), c["other"]}));
}

Expr shift_right(const Call& c) {
  const Expr x = c.self().to(DType::kI64);
  const Expr is_too_far = (c["other"] < 0) | (c["other"] > 62);
  const Expr shifted = floor_divide(x, where(is_too_far, 1, power_of_two(c)));
  return where(is_too_far, where(x < 0, -1, 0), shifted).to(result_type({c.self(), c["other"]}));
}

Expr x_log_y(const Call& c) {
  const Exprs x = promoted({floating(c.self()), floating(c["other"])});
  return where(equal(x[0], 0) & ~is_nan(x[1]), 0, x[0] * log(x[1]));
}

Expr is_in(const Call& c) {
  const Expr matches = equal(unsqueeze(c["elements"], -1), flatten(c["test_elements"]));
  const Expr found = sum(matches.to(DType::kI64), {-1}) > 0;
  return c.flag("invert") ? ~found : found;
}

Expr fake_quantise(const Call& c, Expr scale, Expr zero) {
  const Expr levels = emit(op::Round, {c.self() * (1 / scale)}) + zero;
  return (clamp(levels, c["quant_min"], c["quant_max"]) - zero) * scale;
}

}  // namespace

Lowerings arithmetic_lowerings() {
  return {
      {"add(self, other, alpha=1)", add},
      {"sub subtract(self, other, alpha=1)", [](const Call& c) { return subtract(c.self(), c["other"], c["alpha"]); }},
      {"rsub(self, other, alpha=1)", [](const Call& c) { return subtract(c["other"], c.self(), c["alpha"]); }},
      {"mul multiply(self, other)", [](const Call& c) { return c.self() * c["other"]; }},
      {"div divide true_divide(self, other, rounding_mode?)", divide},
      {"floor_divide(self, other)", [](const Call& c) { return floor_divide(c.self(), c["other"]); }},
      {"remainder(self, other)", [](const Call& c) { return remainder(c.self(), c["other"]); }},
      {"fmod(self, other)", fmod},
      {"pow(self, exponent)", pow},
      {"float_power(self, exponent)",
       [](const Call& c) { return power(c.self().to(DType::kF64), c["exponent"].to(DType::kF64)); }},
      {"addcmul(self, tensor1, tensor2, value=1)",
       [](const Call& c) { return c.self() + scaled(c["tensor1"], c["value"]) * c["tensor2"]; }},
      {"addcdiv(self, tensor1, tensor2, value=1)",
       [](const Call& c) { return c.self() + scaled(c["tensor1"], c["value"]) / c["tensor2"]; }},
      {"lerp(self, end, weight)", lerp},
      {"atan2 arctan2(self, other)", [](const Call& c) { return atan2(floats(c)[0], floats(c)[1]); }},
      {"hypot(self, other)", [](const Call& c) { return hypot(floats(c)[0], floats(c)[1]); }},
      {"copysign(self, other)",
       [](const Call& c) { return abs(floats(c)[0]) * where(has_sign_bit(c["other"]), -1, 1); }},
      {"logaddexp(self, other)", log_add_exp},
      {"xlogy special_xlogy(self, other)", x_log_y},
      {"heaviside(self, values)",
       [](const Call& c) { return where(equal(c.self(), 0), c["values"], (c.self() > 0).to(c.self().dtype())); }},
      {"maximum max.other(self, other)", [](const Call& c) { return maximum(c.self(), c["other"]); }},
      {"minimum min.other(self, other)", [](const Call& c) { return minimum(c.self(), c["other"]); }},
      {"fmax(self, other)", [](const Call& c) { return ignoring_nan(c, maximum); }},
      {"fmin(self, other)", [](const Call& c) { return ignoring_nan(c, minimum); }},
      {"clamp clip(self, min?, max?)", [](const Call& c) { return clamp(c.self(), c["min"], c["max"]); }},
      {"clamp_min(self, min)", [](const Call& c) { return maximum(c.self(), c["min"]); }},
      {"clamp_max(self, max)", [](const Call& c) { return minimum(c.self(), c["max"]); }},
      {"fake_quantize_per_tensor_affine(self, scale, zero_point, quant_min, quant_max)",
       [](const Call& c) { return fake_quantise(c, c["scale"].to(DType::kF32), c["zero_point"]); }},
      {"fake_quantize_per_channel_affine(self, scale, zero_point, axis, quant_min, quant_max)",
       [](const Call& c) {
         const auto spread = [&](std::string_view name) { return along(c[name], c.axis("axis"), c.self().rank()); };
         return fake_quantise(c, spread("scale"), spread("zero_point"));
       }},

      {"eq(self, other)", [](const Call& c) { return equal(c.self(), c["other"]); }},
      {"ne not_equal(self, other)", [](const Call& c) { return ~equal(c.self(), c["other"]); }},
      {"lt less(self, other)", [](const Call& c) { return c.self() < c["other"]; }},
      {"le less_equal(self, other)", [](const Call& c) { return c.self() <= c["other"]; }},
      {"gt greater(self, other)", [](const Call& c) { return c.self() > c["other"]; }},
      {"ge greater_equal(self, other)", [](const Call& c) { return c.self() >= c["other"]; }},
      {"isclose(self, other, rtol=1e-05, atol=1e-08, equal_nan=False)", is_close},
      {"isin(elements|element, test_elements|test_element, assume_unique=False, invert=False)", is_in},
      {"where(condition, self, other)", [](const Call& c) { return where(c["condition"], c.self(), c["other"]); }},
      {"masked_fill(self, mask, value)",
       [](const Call& c) { return where(c["mask"], c["value"].to(c.self().dtype()), c.self()); }},

      {"logical_and(self, other)", [](const Call& c) { return truth(c.self()) & truth(c["other"]); }},
      {"logical_or(self, other)", [](const Call& c) { return truth(c.self()) | truth(c["other"]); }},
      {"logical_xor(self, other)", [](const Call& c) { return truth(c.self()) ^ truth(c["other"]); }},
      {"logical_not(self)", [](const Call& c) { return ~truth(c.self()); }},
      {"bitwise_and __and__(self, other)", [](const Call& c) { return c.self() & c["other"]; }},
      {"bitwise_or __or__(self, other)", [](const Call& c) { return c.self() | c["other"]; }},
      {"bitwise_xor __xor__(self, other)", [](const Call& c) { return c.self() ^ c["other"]; }},
      {"bitwise_not(self)", [](const Call& c) { return ~c.self(); }},
      {"bitwise_left_shift __lshift__(self, other)", shift_left},
      {"bitwise_right_shift __rshift__(self, other)", shift_right},
  };
}

}  // namespace cleave::aten
