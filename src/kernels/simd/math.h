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

inline constexpr float kLog2E = std::numbers::log2e_v<float>;

// 2^x as the product of a whole power and a fraction near 1.
struct PowerOfTwo {
  Vector whole;
  Vector fraction;
};

// Adding this rounds to an integer n, and leaves the exponent field of 2^n in the lowest bits.
inline constexpr float kRounder = 0x1.8p23F + 127;

HWY_INLINE Vector whole_power(Vector rounded) {
  return hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Floats>(), rounded)));
}

// 2^x is `whole` times 2^rest, with `rest` from -1/2 to 1/2.
struct ReducedExponent {
  Vector whole;
  Vector rest;
};

HWY_INLINE ReducedExponent reduce_exponent(Vector x) {
  const Vector rounded = hn::Add(x, splat(kRounder));
  return {whole_power(rounded), hn::Sub(x, hn::Sub(rounded, splat(kRounder)))};
}

// 2^x from -1/2 to 1/2, by the polynomial of least relative error among those that are 1 at 0. That error is under
// 3e-7, or 1.1e-4 if it is rough.
template <bool kIsRough = false>
HWY_INLINE Vector fractional_power(Vector x) {
  if constexpr (kIsRough) return polynomial(x, 1.0F, 0.693282937F, 0.242211012F, 0.0550089071F);
  return polynomial(x, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F, 0.00132647273F);
}

// For x within 1/2 of the range from -127 to 128. It is 0 below -126.5 and infinite above 127.5.
HWY_INLINE PowerOfTwo bounded_power_of_two(Vector x) {
  const auto [whole, rest] = reduce_exponent(x);
  return {whole, fractional_power(rest)};
}

HWY_INLINE PowerOfTwo power_of_two(Vector x) { return bounded_power_of_two(clamp(x, -127, 128)); }

// e^x for x up to 88, as a softmax needs it, in fewer steps.
template <bool kIsRough>
HWY_INLINE Vector bounded_exponential(Vector x) {
  x = at_least(x, splat(-127 / kLog2E));
  const Vector rounded = mul_add(kLog2E, x, splat(kRounder));
  const Vector rest = mul_add(kLog2E, x, hn::Sub(splat(kRounder), rounded));
  return hn::Mul(whole_power(rounded), fractional_power<kIsRough>(rest));
}

// e^x. Rounding the exponent adds a relative error of 1e-7 times its size.
HWY_INLINE Vector exponential(Vector x) {
  const PowerOfTwo power = power_of_two(hn::Mul(x, splat(kLog2E)));
  return hn::Mul(power.whole, power.fraction);
}

// factor * sigmoid(slope * x). It must divide anyway, so the fractional power of two is a ratio of quadratics, which
// takes half the steps of a polynomial. That ratio is within 4.4e-7.
HWY_INLINE Vector times_sigmoid(Vector factor, Vector x, float slope = 1) {
  constexpr float kLinear = 8.67783546F;
  constexpr float kConstant = 25.0390968F;
  const auto [whole, rest] = reduce_exponent(clamp(hn::Mul(x, splat(-slope * kLog2E)), -127, 128));
  const Vector above = hn::MulAdd(rest, hn::Add(rest, splat(kLinear)), splat(kConstant));
  const Vector below = hn::MulAdd(rest, hn::Sub(rest, splat(kLinear)), splat(kConstant));
  return hn::Mul(factor, hn::Div(below, hn::MulAdd(whole, above, below)));
}

// The same, with a relative error of 2e-4.
HWY_INLINE Vector rough_times_sigmoid(Vector factor, Vector x, float slope) {
  const auto [whole, rest] = reduce_exponent(clamp(hn::Mul(x, splat(-slope * kLog2E)), -127, 128));
  const Vector divisor = hn::MulAdd(whole, fractional_power<true>(rest), splat(1));
  // Only AVX-512's estimate has enough bits.
  return kLanes == 16 ? hn::Mul(factor, hn::ApproximateReciprocal(divisor)) : hn::Div(factor, divisor);
}

// Near 0 the form with a sigmoid cancels, so Taylor's series takes over.
HWY_INLINE Vector hyperbolic_tangent(Vector x) {
  const Vector square = hn::Mul(x, x);
  const Vector series = polynomial(square, 1.0F, -1.0F / 3, 2.0F / 15, -17.0F / 315, 62.0F / 2835, -1382.0F / 155925);
  const Vector far = hn::Sub(times_sigmoid(splat(2), x, 2), splat(1));
  return hn::IfThenElse(hn::Lt(square, splat(0.16F)), hn::Mul(x, series), far);
}

// From here on the standard normal distribution's tail counts as 0.
inline constexpr float kEndOfNormalTail = 13;

// The chance that a standard normal number exceeds x, for x from 0 on, within 3e-7. The polynomial is fitted to that
// chance's logarithm, and reaches -127 at the tail's end.
HWY_INLINE PowerOfTwo normal_tail(Vector x) {
  return bounded_power_of_two(polynomial(at_most(x, splat(kEndOfNormalTail)), -1.0F, -1.15112185F, -0.459041516F,
                                         -0.0530276663F, 0.00782350548F, -0.000689341988F, 2.3861706e-05F));
}

// x times the standard normal distribution function is max(x, 0) - |x| * tail(|x|).
HWY_INLINE Vector gelu(Vector x) {
  // Only minus infinity meets the tail's 0, and gives NaN as ONNX's formula does.
  const Vector size = hn::Abs(at_most(x, splat(kEndOfNormalTail)));
  const PowerOfTwo tail = normal_tail(size);
  return hn::NegMulAdd(hn::Mul(size, tail.whole), tail.fraction, at_least(x, zero()));
}

// x times this is within 4e-5 of GELU. The polynomial is fitted up to 4.3, and goes on rising.
HWY_INLINE Vector rough_normal_distribution(Vector x) {
  const Vector slope = polynomial(hn::Mul(x, x), 0.398852974F, -0.066225633F, 0.00973095838F, -0.00108065503F,
                                  8.84825786e-05F, -5.12548877e-06F, 1.9635344e-07F, -4.41988579e-09F, 4.39696231e-11F);
  return clamp(hn::MulAdd(x, slope, splat(0.5F)), 0, 1);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
