// A strip is the two panels of weights that a block of sums takes.
#pragma once

#include "kernels/simd/amx/split.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// The two panels are neighbours. With a gate they are the same columns of the two matrices, so that a value and its
// gate are finished together.
class Strips {
 public:
  struct Panel {
    const std::byte* lines;
    const float* scales;
    const float* headroom;
    const float* bias;
    // How many of its columns exist.
    int64_t columns;
  };

  explicit Strips(const Linear& work) : work_(work) {}

  bool is_gated() const { return work_.is_gated(); }
  // The output's columns for each strip.
  int64_t width() const { return is_gated() ? kPanel : kStripColumns; }
  int64_t count() const { return ceil_div(work_.columns, width()); }
  int64_t panels(int64_t strip) const { return is_gated() || strip * kStripColumns + kPanel < work_.columns ? 2 : 1; }

  // The second panel of a strip that has only one is the first again.
  Panel panel(int64_t strip, int64_t index) const {
    const bool is_gate = is_gated() && index == 1;
    const int64_t column = strip * width() + (is_gated() || index == panels(strip) ? 0 : index * kPanel);
    const auto from_column = [&](const float* vector) { return vector != nullptr ? vector + column : nullptr; };
    const Weights& weights = is_gate ? work_.gate : work_.weights;
    return {.lines = weights.panels + column / kPanel * lines_of(work_.k, format_of(weights)) * kLineBytes,
            .scales = from_column(weights.scales),
            .headroom = from_column(weights.headroom),
            .bias = from_column(is_gate ? work_.gate_bias : work_.epilogue.bias),
            .columns = std::min(kPanel, work_.columns - column)};
  }

 private:
  const Linear& work_;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
