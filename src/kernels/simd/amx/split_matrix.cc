#include "kernels/simd/amx/split_matrix.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

SplitMatrix::SplitMatrix(Tiles::Unit unit, Rows panels, int64_t k, int64_t columns)
    : tiles_(unit),
      k_(k),
      columns_(columns),
      steps_(ceil_div(k, kStepWords)),
      right_(split_matrix_bytes(k, columns)),
      left_(kBlockRows * left_stride_for(steps_)),
      block_(kBlockRows * spread_stride(columns)) {
  split_panels(panels, k, columns, right_.data(), steps_ * kRightStepBytes, right_operands_);
}

HWY_FLATTEN void SplitMatrix::multiply(Rows left, int64_t rows, MutableRows output) {
  const int64_t stride = left_stride_for(steps_);
  Largest operands;
  for (int64_t row = 0; row < rows; ++row) split_row(left.row(row), k_, left_.data() + row * stride, operands);
  operands_.take(operands);

  const MutableRows block{block_.data(), spread_stride(columns_)};
  for (int64_t column = 0; column < columns_; column += kStripColumns) {
    tiles_.multiply({.row_tiles = ceil_div(rows, kAmxRows),
                     .panels = column + kPanel < columns_ ? 2 : 1,
                     .steps = steps_,
                     .left = {left_.data(), left_.data() + kAmxRows * stride},
                     .left_stride = stride,
                     .right = right_.data() + column / kStripColumns * steps_ * kRightStepBytes,
                     .sums = as_packed(block.from(0, column))},
                    [] {});
  }

  Largest sums;
  for (int64_t row = 0; row < rows; ++row) {
    for_each_vector(columns_, [&](int64_t i, auto lanes) {
      const Vector sum = lanes.load(block.row(row) + i);
      sums.take(sum);
      lanes.store(sum, output.row(row) + i);
    });
  }
  sums_.take(sums);
}

void SplitMatrix::report(RangeCheck& check) const {
  check.note_operands(operands_);
  check.note_right_operands(right_operands_);
  check.note_sums(sums_);
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
