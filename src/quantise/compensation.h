// Rounds a layer's weights one input channel at a time, and makes up for each error with the channels that are still to
// be rounded, as far as the inputs' correlations allow. This is GPTQ (Frantar and others, 2022).
//
// With the inputs' Gram matrix as R^T R for an upper triangular R, errors e cost |R e|^2. Going from the last channel
// to the first, each channel cancels what the later ones have left in its row of R e. So no inverse is needed.
#pragma once

#include "quantise/matrix.h"

namespace cleave {

// For each column of a strip: the whole multiples of `step`, from `least` to `greatest` times it.
struct Grids {
  // The number of steps that is nearest.
  float round(float number, int64_t lane) const {
    // Adding and subtracting this rounds to an integer, in a loop that the compiler can vectorise.
    constexpr float kRounder = 0x1.8p23F;
    const float steps = number / step[lane];
    const float low = steps > least[lane] ? steps : least[lane];
    return ((low < greatest[lane] ? low : greatest[lane]) + kRounder) - kRounder;
  }

  Line step;
  Line least;
  Line greatest;
};

class Compensation {
 public:
  // The number of channels must be a multiple of this, and a block's a divisor.
  static constexpr int64_t kStep = 64;
  // Is given the first row and column of a block, and the numbers that it should hold.
  using ChooseGrids = std::function<Grids(int64_t row, int64_t column, std::span<const Line> wanted)>;

  // Rounds to the nearest.
  Compensation() = default;
  // `gram` is the sum of the outer products of `rows` input rows. Throws Decline if it is not finite.
  Compensation(Matrix gram, int64_t rows, const MatrixProducts& products);

  // In place. `weights` is [channels, whole strips]. Each `block` channels of a column share a grid.
  void round(Matrix& weights, int64_t block, const ChooseGrids& choose) const;

 private:
  // kStep rows of R, each divided by its diagonal entry.
  struct Band {
    // Transposed, so that a row has what one channel's error does to the earlier ones.
    Matrix within;
    // The columns after those.
    Matrix later;
  };

  const MatrixProducts* products_ = nullptr;
  std::vector<Band> bands_;
};

}  // namespace cleave
