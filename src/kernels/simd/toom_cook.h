// The matrices of Winograd's method for any tile and window, derived when compiling.
//
// outputs = Outputs * ((Inputs * pixels) . (Weights * taps)), where the middle product is taken point by point.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

template <int64_t kRows, int64_t kColumns>
using Matrix = std::array<std::array<float, kColumns>, kRows>;

// Interpolates at small powers of two and at infinity, which is the last point.
class ToomCook {
 public:
  constexpr ToomCook(int64_t tile, int64_t taps) : tile_(tile), taps_(taps) {}

  constexpr int64_t points() const { return tile_ + taps_ - 1; }

  // The pixels are weighted by the coefficients of the product of (x - place) over the other finite points.
  constexpr float input(int64_t point, int64_t pixel) const {
    std::array<double, kPlaces.size() + 1> coefficients{1};
    for (int64_t other = 0; other < finite_points(); ++other) {
      if (other == point) continue;
      for (int64_t i = points() - 1; i >= 0; --i)
        coefficients[i] = (i > 0 ? coefficients[i - 1] : 0) - kPlaces[other] * coefficients[i];
    }
    return static_cast<float>(coefficients[pixel]);
  }

  constexpr float weight(int64_t point, int64_t tap) const {
    double divisor = 1;
    for (int64_t other = 0; point < finite_points() && other < finite_points(); ++other)
      divisor *= other != point ? kPlaces[point] - kPlaces[other] : 1;
    return static_cast<float>(power_at(point, tap, taps_) / divisor);
  }

  constexpr float output(int64_t pixel, int64_t point) const {
    return static_cast<float>(power_at(point, pixel, tile_));
  }

 private:
  static constexpr std::array<double, 7> kPlaces{0, 1, -1, 2, -0.5, 0.5, -2};

  constexpr int64_t finite_points() const { return points() - 1; }

  // At infinity only the highest of `count` powers is left.
  constexpr double power_at(int64_t point, int64_t exponent, int64_t count) const {
    if (point == finite_points()) return exponent == count - 1 ? 1 : 0;
    return exponent == 0 ? 1 : kPlaces[point] * power_at(point, exponent - 1, count);
  }

  int64_t tile_;
  int64_t taps_;
};

// With a stride of s, the taps p, p + s and so on meet only the pixels p, p + s and so on. Each such phase is a dense
// window with points of its own. A phase of one tap is multiplied directly, so all its points have the same weight.
template <int64_t kTile, int64_t kTaps, int64_t kStride = 1>
struct WinogradMatrices {
  static constexpr int64_t kPoints = kStride * (kTile - 1) + kTaps;
  static constexpr int64_t kDirectPhases = std::max<int64_t>(2 * kStride - kTaps, 0);
  static constexpr int64_t kWeights = kPoints - kDirectPhases * (kTile - 1);
  static_assert(kTaps > kStride);

  constexpr WinogradMatrices() {
    for (int64_t phase = 0, point = 0, weight = 0; phase < kStride; ++phase) {
      const int64_t taps = ceil_div(kTaps - phase, kStride);
      if (taps == 1) {
        add_direct_phase(phase, point, weight++);
        point += kTile;
        continue;
      }
      const ToomCook method(kTile, taps);
      for (int64_t own = 0; own < method.points(); ++own, ++point, ++weight) {
        for (int64_t i = 0; i < method.points(); ++i) inputs[point][phase + i * kStride] = method.input(own, i);
        for (int64_t i = 0; i < taps; ++i) weights[weight][phase + i * kStride] = method.weight(own, i);
        for (int64_t i = 0; i < kTile; ++i) outputs[i][point] = method.output(i, own);
        weight_of_point[point] = weight;
      }
    }
  }

  constexpr void add_direct_phase(int64_t phase, int64_t first_point, int64_t weight) {
    weights[weight][phase] = 1;
    for (int64_t i = 0; i < kTile; ++i) {
      inputs[first_point + i][phase + i * kStride] = 1;
      outputs[i][first_point + i] = 1;
      weight_of_point[first_point + i] = weight;
    }
  }

  // A tile reads as many pixels as it has points.
  Matrix<kPoints, kPoints> inputs{};
  Matrix<kWeights, kTaps> weights{};
  Matrix<kTile, kPoints> outputs{};
  std::array<int64_t, kPoints> weight_of_point{};
};

// factor * x + addend. The factor is a constant, so only one branch is compiled.
HWY_INLINE Vector add_scaled(double factor, Vector x, Vector addend) {
  if (factor == 1) return hn::Add(addend, x);
  if (factor == -1) return hn::Sub(addend, x);
  return factor > 0 ? mul_add(static_cast<float>(factor), x, addend)
                    : hn::NegMulAdd(splat(static_cast<float>(-factor)), x, addend);
}

// Calls take(row, the row of the matrix times the vectors that read(column) gives). Its zeros cost nothing.
template <auto kMatrix, class Read, class Take>
HWY_INLINE void apply_matrix(const Read& read, const Take& take) {
  constexpr int64_t kRows = std::ssize(kMatrix);
  constexpr int64_t kColumns = std::ssize(kMatrix[0]);
  std::array<Vector, kColumns> values;
  CLEAVE_UNROLL
  for (int64_t column = 0; column < kColumns; ++column) values[column] = read(column);
  CLEAVE_UNROLL
  for (int64_t row = 0; row < kRows; ++row) {
    // Adding -0 changes no number, so the compiler drops the first addition.
    Vector sum = splat(-0.0F);
    CLEAVE_UNROLL
    for (int64_t column = kColumns - 1; column >= 0; --column) {
      if (kMatrix[row][column] != 0) sum = add_scaled(kMatrix[row][column], values[column], sum);
    }
    take(row, sum);
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
