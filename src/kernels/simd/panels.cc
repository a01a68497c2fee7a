#include "kernels/simd/panels.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Each round interleaves the first half of the rows with the second, which moves one bit from row to column.
HWY_INLINE void transpose(std::array<Vector, kLanes>& square) {
  CLEAVE_UNROLL
  for (int64_t done = 1; done < kLanes; done *= 2) {
    const std::array<Vector, kLanes> before = square;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      square[2 * i] = hn::InterleaveWholeLower(Floats(), before[i], before[i + kLanes / 2]);
      square[2 * i + 1] = hn::InterleaveWholeUpper(Floats(), before[i], before[i + kLanes / 2]);
    }
  }
}

}  // namespace

HWY_FLATTEN void pack_rows(Rows rows, int64_t k, int64_t columns, MutableRows panels) {
  const int64_t whole = columns / kLanes * kLanes;
  for (int64_t row = 0; row < k; ++row) {
    const float* from = rows.row(row);
    const auto place = [&](int64_t i) { return panels.row(i / kPanel) + row * kPanel + i % kPanel; };
    for (int64_t i = 0; i < whole; i += kLanes) store(load(from + i), place(i));
    for (int64_t i = whole; i < round_up(columns, kPanel); i += kLanes) {
      const auto count = static_cast<size_t>(std::max<int64_t>(columns - i, 0));
      store(hn::LoadNOr(splat(from[columns - 1]), Floats(), from + i, count), place(i));
    }
  }
}

HWY_FLATTEN void pack_columns(Rows columns, int64_t k, int64_t count, float factor, MutableRows panels) {
  for (int64_t first = 0; first < round_up(count, kPanel); first += kLanes) {
    float* to = panels.row(first / kPanel) + first % kPanel;
    for_each_vector(k, [&](int64_t offset, auto lanes) {
      std::array<Vector, kLanes> square;
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kLanes; ++i)
        square[i] = hn::Mul(lanes.load(columns.row(std::min(first + i, count - 1)) + offset), splat(factor));
      transpose(square);
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kLanes; ++i) {
        if (offset + i < k) store(square[i], to + (offset + i) * kPanel);
      }
    });
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
