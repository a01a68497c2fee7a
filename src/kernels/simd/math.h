// Transcendental functions of a vector. Each gives NaN for NaN, and its limit for an infinity.
#pragma once

#include <numbers>

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// constant + x * (the polynomial of the higher coefficients)
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

// Relative error under 3e-7. It is 0 below -87.7 and infinite above 88.4.
HWY_INLINE Vector exponential(Vector x) {
  // Adding this rounds to an integer n, and leaves the exponent field of 2^n in the lowest bits.
  constexpr float kRounder = 0x1.8p23F + 127;
  // ln 2 in two parts, the first short enough for its product with n to be exact.
  constexpr float kLn2High = 0x1.63p-1F;
  constexpr auto kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

  x = clamp(x, -88, 89);
  const Vector rounded = mul_add(std::numbers::log2e_v<float>, x, splat(kRounder));
  const Vector n = hn::Sub(rounded, splat(kRounder));
  const Vector rest = mul_add(-kLn2Low, n, mul_add(-kLn2High, n, x));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
  return hn::Mul(power, polynomial(rest, 1.0F, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720));
}

// factor * sigmoid(x)
HWY_INLINE Vector times_sigmoid(Vector factor, Vector x) {
  return hn::Div(factor, hn::Add(splat(1), exponential(hn::Neg(x))));
}

// Near 0 the form with a sigmoid cancels, so Taylor's series takes over.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector square = hn::Mul(x, x);
  const Vector series = polynomial(square, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  const Vector far = hn::Sub(times_sigmoid(splat(2), hn::Add(x, x)), splat(1));
  return hn::IfThenElse(hn::Lt(square, splat(0.16F)), hn::Mul(x, series), far);
}

// The standard normal distribution function, within 3e-7: Abramowitz and Stegun's formula 7.1.26.
HWY_INLINE Vector normal_distribution(Vector x) {
  constexpr float kSlope = 0.3275911F / std::numbers::sqrt2_v<float>;
  const Vector t = hn::Div(splat(1), mul_add(kSlope, hn::Abs(x), splat(1)));
  const Vector series = polynomial(t, 0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F, 1.061405429F);
  const Vector density = exponential(hn::Mul(hn::Mul(x, splat(-0.5F)), x));
  const Vector tail = hn::Mul(hn::Mul(series, hn::Mul(t, splat(0.5F))), density);
  return hn::IfThenElse(hn::Lt(x, zero()), tail, hn::Sub(splat(1), tail));
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
