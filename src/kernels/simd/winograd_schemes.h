// The one-dimensional transforms of Winograd's method for images. Those of F(m, 3) share work between p and -p.
//
// outputs = transform_output(transform_input(pixels) * transform_weights(taps)), the product taken point by point.
// The weights are the most often transformed, so the divisors of the interpolation are left to the output.
#pragma once

#include "kernels/simd/toom_cook.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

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

// Interpolates at 0, at p and -p for each p of Pairs::kValues, and at infinity, in that order.
template <class Pairs>
class Interpolation {
  static constexpr auto kValues = Pairs::kValues;
  static constexpr size_t kPairs = kValues.size();

 public:
  static constexpr int64_t kTileSide = 2 * kPairs;
  static constexpr int64_t kPoints = kTileSide + 2;
  // A tile reads this many pixels along an axis, and the next tile starts `kAdvance` further on.
  static constexpr int64_t kSpan = kPoints;
  static constexpr int64_t kAdvance = kTileSide;
  // Larger tiles magnify rounding errors too much.
  static constexpr bool kSuitsInt16 = kTileSide <= 4;
  static constexpr int64_t kWindow = kTaps;
  // Each point has a transformed weight of its own.
  static constexpr int64_t kWeights = kPoints;
  static constexpr int64_t weight_of(int64_t point) { return point; }

  // For each point, the pixels are weighted by the coefficients of the polynomial that is 0 at all the others.
  static HWY_INLINE Vectors<kPoints> transform_input(const Vectors<kSpan>& pixels) {
    Vectors<kPoints> points;
    points.front() = weigh<kPairs>(pixels, 0, kVanishing[kPairs]);
    points.back() = weigh<kPairs>(pixels, 1, kVanishing[kPairs]);
    CLEAVE_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const Vector even = weigh<kPairs - 1>(pixels, 2, kVanishing[pair]);
      set_pair(points, pair, even, weigh<kPairs - 1>(pixels, 1, kVanishing[pair]));
    }
    return points;
  }

  // The taps are the coefficients of a polynomial, and these are its values.
  static HWY_INLINE Vectors<kPoints> transform_weights(const Vectors<kTaps>& taps) {
    Vectors<kPoints> points;
    points.front() = taps[0];
    points.back() = taps[2];
    CLEAVE_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      set_pair(points, pair, add_scaled(kValues[pair] * kValues[pair], taps[2], taps[0]), taps[1]);
    }
    return points;
  }

  static HWY_INLINE Vectors<kTileSide> transform_output(const Vectors<kPoints>& points) {
    std::array<Vectors<kPairs>, 2> by_parity;
    CLEAVE_UNROLL
    for (size_t pair = 0; pair < kPairs; ++pair) {
      by_parity[0][pair] = hn::Add(points[2 * pair + 1], points[2 * pair + 2]);
      by_parity[1][pair] = hn::Sub(points[2 * pair + 1], points[2 * pair + 2]);
    }
    Vectors<kTileSide> outputs;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kTileSide; ++i) {
      outputs[i] = hn::Mul(splat(kOutputWeights[i][0]), by_parity[i % 2][0]);
      CLEAVE_UNROLL
      for (size_t pair = 1; pair < kPairs; ++pair)
        outputs[i] = mul_add(kOutputWeights[i][pair], by_parity[i % 2][pair], outputs[i]);
    }
    outputs.front() = add_scaled(1 / kVanishing[kPairs][0], points.front(), outputs.front());
    outputs.back() = hn::Add(outputs.back(), points.back());
    return outputs;
  }

 private:
  // In x^2, lowest power first.
  using Polynomial = std::array<double, kPairs + 1>;

  // Entry i is the product of x^2 - p^2 over all pairs but pair i, so the last is that over all.
  static constexpr std::array<Polynomial, kPairs + 1> kVanishing = [] {
    std::array<Polynomial, kPairs + 1> products{};
    for (size_t skipped = 0; skipped <= kPairs; ++skipped) {
      Polynomial& product = products[skipped];
      product[0] = 1;
      for (size_t pair = 0; pair < kPairs; ++pair) {
        if (pair == skipped) continue;
        const double root = kValues[pair] * kValues[pair];
        for (size_t power = kPairs; power > 0; --power) product[power] = product[power - 1] - root * product[power];
        product[0] *= -root;
      }
    }
    return products;
  }();

  // For output i and the point p: p^i, over the value at p of the polynomial that is 0 at the other points.
  static constexpr std::array<std::array<float, kPairs>, kTileSide> kOutputWeights = [] {
    std::array<std::array<float, kPairs>, kTileSide> weights{};
    for (size_t pair = 0; pair < kPairs; ++pair) {
      const double square = kValues[pair] * kValues[pair];
      double weight = 1 / (2 * square);
      for (const double other : kValues) weight /= other == kValues[pair] ? 1 : square - other * other;
      for (int64_t i = 0; i < kTileSide; ++i, weight *= kValues[pair]) weights[i][pair] = static_cast<float>(weight);
    }
    return weights;
  }();

  // Every second pixel from `first` on, by the coefficients of a polynomial whose highest is 1.
  template <size_t kDegree>
  static HWY_INLINE Vector weigh(const Vectors<kSpan>& pixels, size_t first, const Polynomial& polynomial) {
    Vector sum = pixels[first + 2 * kDegree];
    CLEAVE_UNROLL
    for (size_t power = 0; power < kDegree; ++power)
      sum = add_scaled(polynomial[power], pixels[first + 2 * power], sum);
    return sum;
  }

  static HWY_INLINE void set_pair(Vectors<kPoints>& points, size_t pair, Vector even, Vector odd) {
    points[2 * pair + 1] = add_scaled(kValues[pair], odd, even);
    points[2 * pair + 2] = add_scaled(-kValues[pair], odd, even);
  }
};

// For an input in which every pixel is doubled, so that a tile reads d0 d1 d1 d2 d2 and so on. Its transform is then 0
// at the point -1, which is left out.
template <class Pairs>
class UpsamplingInterpolation {
  using Whole = Interpolation<Pairs>;
  static_assert(Pairs::kValues[0] == 1);
  static constexpr int64_t kLeftOut = 2;

 public:
  static constexpr int64_t kTileSide = Whole::kTileSide;
  static constexpr int64_t kPoints = Whole::kPoints - 1;
  static constexpr int64_t kAdvance = kTileSide / 2;
  static constexpr int64_t kSpan = kAdvance + 2;
  static constexpr bool kSuitsInt16 = Whole::kSuitsInt16;
  static constexpr int64_t kWindow = kTaps;
  static constexpr int64_t kWeights = kPoints;
  static constexpr int64_t weight_of(int64_t point) { return point; }

  static HWY_INLINE Vectors<kPoints> transform_input(const Vectors<kSpan>& pixels) {
    Vectors<Whole::kSpan> doubled;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < Whole::kSpan; ++i) doubled[i] = pixels[(i + 1) / 2];
    return kept(Whole::transform_input(doubled));
  }

  static HWY_INLINE Vectors<kPoints> transform_weights(const Vectors<kTaps>& taps) {
    return kept(Whole::transform_weights(taps));
  }

  static HWY_INLINE Vectors<kTileSide> transform_output(const Vectors<kPoints>& points) {
    Vectors<Whole::kPoints> all;
    all[kLeftOut] = zero();
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kPoints; ++i) all[i < kLeftOut ? i : i + 1] = points[i];
    return Whole::transform_output(all);
  }

 private:
  static HWY_INLINE Vectors<kPoints> kept(const Vectors<Whole::kPoints>& all) {
    Vectors<kPoints> points;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kPoints; ++i) points[i] = all[i < kLeftOut ? i : i + 1];
    return points;
  }
};

// For other windows and strides.
template <int64_t kTile, int64_t kTapCount, int64_t kStride>
class MatrixScheme {
  using Matrices = WinogradMatrices<kTile, kTapCount, kStride>;
  static constexpr Matrices kMatrices{};

 public:
  static constexpr int64_t kTileSide = kTile;
  static constexpr int64_t kPoints = Matrices::kPoints;
  static constexpr int64_t kSpan = kPoints;
  static constexpr int64_t kAdvance = kTile * kStride;
  static constexpr bool kSuitsInt16 = false;
  static constexpr int64_t kWindow = kTapCount;
  static constexpr int64_t kWeights = Matrices::kWeights;
  static constexpr int64_t weight_of(int64_t point) { return kMatrices.weight_of_point[point]; }

  static HWY_INLINE Vectors<kPoints> transform_input(const Vectors<kSpan>& pixels) {
    return times<kMatrices.inputs>(pixels);
  }
  static HWY_INLINE Vectors<kWeights> transform_weights(const Vectors<kWindow>& taps) {
    return times<kMatrices.weights>(taps);
  }
  static HWY_INLINE Vectors<kTileSide> transform_output(const Vectors<kPoints>& points) {
    return times<kMatrices.outputs>(points);
  }

 private:
  template <auto kMatrix, size_t kColumns>
  static HWY_INLINE auto times(const Vectors<kColumns>& vectors) {
    Vectors<kMatrix.size()> results;
    apply_matrix<kMatrix>([&](int64_t column) { return vectors[column]; },
                          [&](int64_t row, Vector sum) { results[row] = sum; });
    return results;
  }
};

// These lose less accuracy than the customary 1 and 2.
struct BalancedPairs {
  static constexpr std::array kValues{2.0 / 3, 1.5};
};
struct OnePair {
  static constexpr std::array kValues{1.0};
};
struct TwoPairs {
  static constexpr std::array kValues{1.0, 2.0};
};
struct ThreePairs {
  static constexpr std::array kValues{1.0, 2.0, 0.5};
};

using TinyTiles = Interpolation<OnePair>;
using SmallTiles = Interpolation<BalancedPairs>;
using LargeTiles = Interpolation<ThreePairs>;
using SmallUpsamplingTiles = UpsamplingInterpolation<TwoPairs>;
using LargeUpsamplingTiles = UpsamplingInterpolation<ThreePairs>;

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
