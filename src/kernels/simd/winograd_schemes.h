// The one-dimensional transforms of F(4, 3), which interpolates at 0, a, -a, b, -b and infinity.
//
// outputs = transform_output(transform_input(pixels) * transform_weights(taps)), the product taken point by point.
// The weights are the most often transformed, so the divisors of the interpolation are left to the output.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

inline constexpr int64_t kTileSide = 4;
inline constexpr int64_t kTaps = 3;

template <size_t kCount>
using Vectors = std::array<Vector, kCount>;

template <size_t kCount>
HWY_INLINE Vectors<kCount> load_vectors(const float* from, int64_t stride) {
  Vectors<kCount> vectors;
  CLEAVE_UNROLL
  for (size_t i = 0; i < kCount; ++i, from += stride) vectors[i] = load(from);
  return vectors;
}

// Returns where one more would go.
template <size_t kCount>
HWY_INLINE float* store_vectors(const Vectors<kCount>& vectors, float* to, int64_t stride) {
  CLEAVE_UNROLL
  for (size_t i = 0; i < kCount; ++i, to += stride) store(vectors[i], to);
  return to;
}

// With a = 2/3 and b = 3/2, which lose less accuracy than the customary 1 and 2.
struct PlainScheme {
  static constexpr int64_t kPoints = 6;
  // A tile reads this many pixels along an axis, and the next tile starts `kAdvance` further on.
  static constexpr int64_t kSpan = 6;
  static constexpr int64_t kAdvance = 4;

  static HWY_INLINE Vectors<kPoints> transform_input(const Vectors<kSpan>& d) {
    const Vector even_a = mul_add(-kB2, d[2], d[4]);
    const Vector odd_a = mul_add(-kB2, d[1], d[3]);
    const Vector even_b = mul_add(-kA2, d[2], d[4]);
    const Vector odd_b = mul_add(-kA2, d[1], d[3]);
    return {mul_add(-(kA2 + kB2), d[2], hn::Add(d[0], d[4])), mul_add(kA, odd_a, even_a),
            hn::NegMulAdd(splat(kA), odd_a, even_a),          mul_add(kB, odd_b, even_b),
            hn::NegMulAdd(splat(kB), odd_b, even_b),          mul_add(-(kA2 + kB2), d[3], hn::Add(d[1], d[5]))};
  }

  static HWY_INLINE Vectors<kPoints> transform_weights(const Vectors<kTaps>& g) {
    const Vector even_a = mul_add(kA2, g[2], g[0]);
    const Vector even_b = mul_add(kB2, g[2], g[0]);
    return {g[0],
            mul_add(kA, g[1], even_a),
            hn::NegMulAdd(splat(kA), g[1], even_a),
            mul_add(kB, g[1], even_b),
            hn::NegMulAdd(splat(kB), g[1], even_b),
            g[2]};
  }

  static HWY_INLINE Vectors<kTileSide> transform_output(const Vectors<kPoints>& m) {
    const Vector even_a = hn::Add(m[1], m[2]);
    const Vector odd_a = hn::Sub(m[1], m[2]);
    const Vector even_b = hn::Add(m[3], m[4]);
    const Vector odd_b = hn::Sub(m[3], m[4]);
    return {mul_add(kWeightA, even_a, mul_add(kWeightB, even_b, m[0])),
            mul_add(kWeightA * kA, odd_a, hn::Mul(splat(kWeightB * kB), odd_b)),
            mul_add(kWeightA * kA2, even_a, hn::Mul(splat(kWeightB * kB2), even_b)),
            mul_add(kWeightA * kA2 * kA, odd_a, mul_add(kWeightB * kB2 * kB, odd_b, m[5]))};
  }

 private:
  static constexpr float kA = 2.0F / 3;
  static constexpr float kB = 1.5F;
  static constexpr float kA2 = 4.0F / 9;
  static constexpr float kB2 = 2.25F;
  // 1 / (2 a^2 (a^2 - b^2)), and the same with a and b exchanged.
  static constexpr float kWeightA = -81.0F / 130;
  static constexpr float kWeightB = 8.0F / 65;
};

// For an input in which every pixel is doubled, so that a tile reads d0 d1 d1 d2 d2 d3. With a = 1 the input's
// transform is 0 at -a, and a tile takes 25 multiplications. Here b = 2.
struct UpsamplingScheme {
  static constexpr int64_t kPoints = 5;
  static constexpr int64_t kSpan = 4;
  static constexpr int64_t kAdvance = 2;

  // Each point is scaled so as to need no multiplication, and the output's weights make up for it.
  static HWY_INLINE Vectors<kPoints> transform_input(const Vectors<kSpan>& d) {
    const Vector rise = hn::Sub(d[2], d[1]);
    return {mul_add(4, hn::Sub(d[0], d[1]), rise), mul_add(-4, d[1], d[2]), rise, rise,
            mul_add(-4, rise, hn::Sub(d[3], d[2]))};
  }

  static HWY_INLINE Vectors<kPoints> transform_weights(const Vectors<kTaps>& g) {
    const Vector even = mul_add(4, g[2], g[0]);
    return {g[0], hn::Add(hn::Add(g[0], g[2]), g[1]), mul_add(2, g[1], even), mul_add(-2, g[1], even), g[2]};
  }

  static HWY_INLINE Vectors<kTileSide> transform_output(const Vectors<kPoints>& m) {
    const Vector at_one = hn::Mul(splat(-1.0F / 3), m[1]);
    const Vector even = mul_add(-1.0F / 3, m[3], m[2]);
    const Vector odd = mul_add(1.0F / 3, m[3], m[2]);
    return {mul_add(0.25F, m[0], mul_add(0.125F, even, at_one)), mul_add(0.25F, odd, at_one),
            mul_add(0.5F, even, at_one), hn::Add(hn::Add(odd, at_one), m[4])};
  }
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
