// The functions that only programs have. Unlike those of math.h they hold over the whole range of floats, denormals
// included, and treat infinities, zeros and NaN as C's do. docs/kernels.md lists their errors.
#pragma once

#include <cmath>
#include <limits>

#include "kernels/simd/math.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

// A constant as a sum of floats, of which all but the last have so few bits that a whole number below 2^13 times them
// is exact. Cody and Waite's reduction subtracts those products in turn.
template <size_t kParts>
consteval std::array<float, kParts> in_short_parts(long double constant) {
  std::array<float, kParts> parts{};
  long double unit = 0x1p-10L;
  for (size_t i = 0; i + 1 < kParts; ++i, unit *= 0x1p-11L) {
    parts[i] = static_cast<float>(static_cast<int64_t>(constant / unit) * unit);
    constant -= parts[i];
  }
  parts.back() = static_cast<float>(constant);
  return parts;
}

inline constexpr auto kLn2Parts = in_short_parts<2>(std::numbers::ln2_v<long double>);
inline constexpr auto kHalfPiParts = in_short_parts<4>(std::numbers::pi_v<long double> / 2);

template <size_t kParts>
HWY_INLINE Vector minus_multiple(Vector x, Vector multiple, const std::array<float, kParts>& parts) {
  CLEAVE_UNROLL
  for (const float part : parts) x = mul_add(-part, multiple, x);
  return x;
}

// For magnitudes below 2^22. SSE2 has no instruction for it.
HWY_INLINE Vector nearest_whole(Vector x) { return hn::Sub(hn::Add(x, splat(0x1.8p23F)), splat(0x1.8p23F)); }

HWY_INLINE Vector full_exponential(Vector x) {
  x = clamp(x, -105, 89);
  const Vector twos = nearest_whole(hn::Mul(x, splat(kLog2E)));
  const Vector rest = minus_multiple(x, twos, kLn2Parts);
  const Vector series =
      polynomial(rest, 1.0F, 1.0F, 1.0F / 2, 1.0F / 6, 1.0F / 24, 1.0F / 120, 1.0F / 720, 1.0F / 5040);
  // In two factors, since neither the largest power nor a denormal one has an exponent field.
  const Vector half = nearest_whole(hn::Mul(twos, splat(0.5F)));
  const auto power = [](Vector whole) { return whole_power(hn::Add(whole, splat(kRounder))); };
  return hn::Mul(hn::Mul(series, power(half)), power(hn::Sub(twos, half)));
}

// log(1 + x) from -0.3 to 1, as 2 atanh(x / (2 + x)).
HWY_INLINE Vector logarithm_near_one(Vector x) {
  const Vector ratio = hn::Div(x, hn::Add(x, splat(2)));
  const Vector square = hn::Mul(ratio, ratio);
  const Vector series = polynomial(square, 2.0F / 3, 2.0F / 5, 2.0F / 7, 2.0F / 9, 2.0F / 11, 2.0F / 13);
  // Twice the ratio is x - x * ratio, which leaves the division's error in the smaller term.
  return hn::MulAdd(ratio, hn::MulSub(square, series, x), x);
}

HWY_INLINE Vector logarithm(Vector x) {
  const auto is_denormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const IntegerVector bits = hn::BitCast(Integers(), hn::IfThenElse(is_denormal, hn::Mul(x, splat(0x1p24F)), x));
  // The mantissa is taken from the square root of a half up to that of two.
  const IntegerVector least = hn::BitCast(Integers(), splat(1 / std::numbers::sqrt2_v<float>));
  const IntegerVector exponent = hn::ShiftRight<23>(hn::Sub(bits, least));
  const Vector mantissa = hn::BitCast(Floats(), hn::Sub(bits, hn::ShiftLeft<23>(exponent)));
  const Vector twos = hn::Sub(hn::ConvertTo(Floats(), exponent), hn::IfThenElseZero(is_denormal, splat(24)));
  const Vector fraction = mul_add(kLn2Parts[1], twos, logarithm_near_one(hn::Sub(mantissa, splat(1))));
  const Vector finite = hn::IfThenElse(hn::Lt(x, splat(kInfinity)), mul_add(kLn2Parts[0], twos, fraction), x);
  return hn::IfThenElse(hn::Le(x, zero()), hn::IfThenElse(hn::Eq(x, zero()), splat(-kInfinity), splat(kNan)), finite);
}

// sin(x), or cos(x) if it is shifted.
template <bool kIsShifted>
HWY_INLINE Vector sinusoid(Vector x) {
  constexpr float kLargestReduced = 12'000;
  if (HWY_UNLIKELY(!hn::AllFalse(Floats(), hn::Gt(hn::Abs(x), splat(kLargestReduced))))) {
    std::array<float, kLanes> lanes;
    store(x, lanes.data());
    for (float& lane : lanes) lane = kIsShifted ? std::cos(lane) : std::sin(lane);
    return load(lanes.data());
  }
  // The half turns to the nearest zero. Their parity lands in the lowest bit, and gives the sign.
  const Vector turns = mul_add(std::numbers::inv_pi_v<float>, x, splat(kIsShifted ? 0.5F : 0));
  const Vector rounded = hn::Add(turns, splat(0x1.8p23F));
  const Vector sign = hn::BitCast(Floats(), hn::ShiftLeft<31>(hn::BitCast(Words(), rounded)));
  const Vector quarters = mul_add(2, hn::Sub(rounded, splat(0x1.8p23F)), splat(kIsShifted ? -1 : 0));
  const Vector rest = hn::Xor(minus_multiple(x, quarters, kHalfPiParts), sign);
  const Vector square = hn::Mul(rest, rest);
  const Vector series =
      polynomial(square, -1.0F / 6, 1.0F / 120, -1.0F / 5040, 1.0F / 362880, -1.0F / 39916800, 1.0F / 6227020800.0F);
  return hn::MulAdd(hn::Mul(square, series), rest, rest);
}

// Near 0 the form with the normal distribution cancels, so Taylor's series takes over.
HWY_INLINE Vector error_function(Vector x) {
  const Vector square = hn::Mul(x, x);
  const Vector series = polynomial(square, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320,
                                   1.0F / 9360, -1.0F / 75600, 1.0F / 685440, -1.0F / 6894720);
  const Vector near = hn::Mul(hn::Mul(x, splat(2 * std::numbers::inv_sqrtpi_v<float>)), series);
  const PowerOfTwo tail = normal_tail(hn::Mul(hn::Abs(x), splat(std::numbers::sqrt2_v<float>)));
  return hn::IfThenElse(hn::Lt(square, splat(1)), near,
                        hn::CopySign(mul_add(-2, hn::Mul(tail.whole, tail.fraction), splat(1)), x));
}

HWY_INLINE Vector softplus(Vector x) {
  return hn::Add(at_least(x, zero()), logarithm_near_one(full_exponential(hn::Neg(hn::Abs(x)))));
}

// e^x - 1 for x up to 0, by way of tanh(x / 2), which does not cancel.
HWY_INLINE Vector exponential_minus_one(Vector x) {
  const Vector tangent = hyperbolic_tangent(hn::Mul(x, splat(0.5F)));
  return hn::Div(hn::Add(tangent, tangent), hn::Sub(splat(1), tangent));
}

HWY_INLINE Vector power(Vector base, Vector exponent) {
  const Vector size = hn::Abs(base);
  const auto is_one = hn::Or(hn::Eq(exponent, zero()), hn::Eq(base, splat(1)));
  // A magnitude of 1 stays so under an infinite exponent.
  const auto stays_one = hn::And(hn::Eq(size, splat(1)), hn::IsInf(exponent));
  const Vector magnitude = hn::IfThenElse(stays_one, splat(1), full_exponential(hn::Mul(exponent, logarithm(size))));
  const Vector half = hn::Mul(exponent, splat(0.5F));
  const auto is_whole = hn::Eq(hn::Floor(exponent), exponent);
  const auto is_odd = hn::And(is_whole, hn::Ne(hn::Floor(half), half));
  const auto is_undefined = hn::AndNot(is_whole, hn::And(hn::Lt(base, zero()), hn::Lt(size, splat(kInfinity))));
  const Vector result = hn::IfThenElse(is_odd, hn::CopySign(magnitude, base), magnitude);
  return hn::IfThenElse(is_one, splat(1), hn::IfThenElse(is_undefined, splat(kNan), result));
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
