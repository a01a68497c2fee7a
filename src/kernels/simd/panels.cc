#include "kernels/simd/panels.h"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Each round interleaves the first half of the rows with the second, which moves one bit from row to column.
HWY_INLINE void transpose(std::array<Vector, kLanes>& square) {
  // AVX2 interleaves quickly only within halves of a vector. So the halves change places first.
  constexpr int64_t kSide = kLanes == 8 ? 4 : kLanes;
  if constexpr (kSide < kLanes) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kSide; ++i) {
      const Vector top = std::exchange(square[i], hn::ConcatLowerLower(Floats(), square[i + kSide], square[i]));
      square[i + kSide] = hn::ConcatUpperUpper(Floats(), square[i + kSide], top);
    }
  }
  CLEAVE_UNROLL
  for (int64_t done = 1; done < kSide; done *= 2) {
    const std::array<Vector, kLanes> before = square;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      const int64_t first = i + i / (kSide / 2) * (kSide / 2);
      const Vector a = before[first];
      const Vector b = before[first + kSide / 2];
      square[2 * i] = kSide == 4 ? hn::InterleaveLower(Floats(), a, b) : hn::InterleaveWholeLower(Floats(), a, b);
      square[2 * i + 1] = kSide == 4 ? hn::InterleaveUpper(Floats(), a, b) : hn::InterleaveWholeUpper(Floats(), a, b);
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
