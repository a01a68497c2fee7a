#include "quantise/compensation.h"

#include <cmath>

#include "base/error.h"

namespace cleave {
namespace {

constexpr int64_t kStep = Compensation::kStep;

// Pulls the matrix towards one of independent channels, the further the fewer rows it was measured on. Returns what it
// has added to the diagonal.
float damp(Matrix& gram, int64_t rows) {
  constexpr double kLeastDamping = 0.02;
  constexpr double kDampingForAsManyRowsAsChannels = 0.1;
  double trace = 0;
  for (int64_t i = 0; i < gram.rows; ++i) trace += gram.row(i)[i];
  if (!std::isfinite(trace)) throw_decline("its inputs are too large");
  const auto channels = static_cast<double>(gram.rows);
  const auto unit = static_cast<float>(trace > 0 ? channels / trace : 0);
  for (float& element : gram.elements) element *= unit;
  const auto damping =
      static_cast<float>(kLeastDamping + kDampingForAsManyRowsAsChannels * channels / static_cast<double>(rows));
  for (int64_t i = 0; i < gram.rows; ++i) gram.row(i)[i] += damping;
  return damping;
}

// Cholesky's method, for the kStep rows from `first` on. The upper triangle of the earlier rows is R already.
void factorise_band(Matrix& matrix, int64_t first, float least_pivot, const MatrixProducts& products) {
  const int64_t width = matrix.columns - first;
  Matrix above(first, width);
  Matrix factors(kStep, first);
  for (int64_t row = 0; row < first; ++row) {
    std::copy_n(matrix.row(row) + first, width, above.row(row));
    for (int64_t i = 0; i < kStep; ++i) factors.row(i)[row] = above.row(row)[i];
  }
  products.add(-1, factors.view(), above.view(), matrix, first);

  for (int64_t row = first; row < first + kStep; ++row) {
    float* to = matrix.row(row);
    for (int64_t earlier = first; earlier < row; ++earlier) {
      const float* from = matrix.row(earlier);
      const float factor = from[row];
      for (int64_t i = row; i < matrix.columns; ++i) to[i] -= factor * from[i];
    }
    // Only a rounding error can take it below that.
    to[row] = std::max(to[row], least_pivot);
    const float factor = 1 / std::sqrt(to[row]);
    for (int64_t i = row; i < matrix.columns; ++i) to[i] *= factor;
  }
}

}  // namespace

Compensation::Compensation(Matrix gram, int64_t rows, const MatrixProducts& products) : products_(&products) {
  const float damping = damp(gram, rows);
  for (int64_t first = 0; first < gram.rows; first += kStep) {
    factorise_band(gram, first, damping, products);
    Band& band = bands_.emplace_back(Band{{kStep, kStep}, {kStep, gram.columns - first - kStep}});
    for (int64_t row = 0; row < kStep; ++row) {
      const float* from = gram.row(first + row) + first;
      const float factor = 1 / from[row];
      for (int64_t i = row + 1; i < kStep; ++i) band.within.row(i)[row] = factor * from[i];
      for (int64_t i = 0; i < band.later.columns; ++i) band.later.row(row)[i] = factor * from[kStep + i];
    }
  }
}

void Compensation::round(Matrix& weights, int64_t block, const ChooseGrids& choose) const {
  Matrix errors(weights.rows, weights.columns);
  for (int64_t first = weights.rows - kStep; first >= 0; first -= kStep) {
    const Band* band = bands_.empty() ? nullptr : &bands_[first / kStep];
    Matrix targets(kStep, weights.columns);
    std::copy_n(weights.row(first), targets.elements.size(), targets.row(0));
    if (band != nullptr) products_->add(-1, band->later.view(), errors.view(first + kStep), targets);

    for (int64_t column = 0; column < weights.columns; column += kStripColumns) {
      std::array<Line, kStep> wanted;
      for (int64_t row = 0; row < kStep; ++row) wanted[row] = targets.line(row, column);
      Grids grids{};
      for (int64_t row = kStep - 1; row >= 0; --row) {
        if (const int64_t top = row + 1 - block; top % block == 0)
          grids = choose(first + top, column, std::span(wanted).subspan(top, block));
        Line rounded;
        Line error = weights.line(first + row, column);
        for (int64_t lane = 0; lane < kStripColumns; ++lane) {
          rounded[lane] = grids.round(wanted[row][lane], lane) * grids.step[lane];
          error[lane] = rounded[lane] - error[lane];
        }
        weights.set_line(first + row, column, rounded);
        errors.set_line(first + row, column, error);
        for (int64_t earlier = 0; band != nullptr && earlier < row; ++earlier) {
          const float factor = band->within.row(row)[earlier];
          for (int64_t lane = 0; lane < kStripColumns; ++lane) wanted[earlier][lane] -= factor * error[lane];
        }
      }
    }
  }
}

}  // namespace cleave
