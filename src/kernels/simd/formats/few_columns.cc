#include "kernels/simd/formats/few_columns.h"

#include "kernels/scratch.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kMostColumns = std::min<int64_t>(kLanes / 2, 4);

// Takes four lines of a panel. Row c of `to` gets their column c.
HWY_INLINE void transpose_four_lines(const float* line, int64_t columns, MutableRows to) {
  const hn::FixedTag<float, 4> four;
  const auto read = [&](int64_t index) { return hn::LoadU(four, line + index * kPanel); };
  const auto write_two = [&](int64_t column, auto of_even_lines, auto of_odd_lines) {
    hn::StoreU(hn::InterleaveLower(four, of_even_lines, of_odd_lines), four, to.row(column));
    if (column + 1 < columns)
      hn::StoreU(hn::InterleaveUpper(four, of_even_lines, of_odd_lines), four, to.row(column + 1));
  };
  write_two(0, hn::InterleaveLower(four, read(0), read(2)), hn::InterleaveLower(four, read(1), read(3)));
  if (columns > 2)
    write_two(2, hn::InterleaveUpper(four, read(0), read(2)), hn::InterleaveUpper(four, read(1), read(3)));
}

// The last panel's weights as [runs, vectors of K, columns, kLanes], with zeros after the end of each run.
HWY_FLATTEN void transpose_last_panel(const BlockProduct& product, float* to) {
  const auto* line = reinterpret_cast<const float*>(product.right.row(product.panels - 1));
  const int64_t columns = product.last_columns;
  for (int64_t run = 0; run < product.runs.count; ++run) {
    for (int64_t first = 0; first < product.k; first += kLanes, to += columns * kLanes) {
      const int64_t count = std::min(kLanes, product.k - first);
      for (int64_t column = 0; count < kLanes && column < columns; ++column) store(zero(), to + column * kLanes);
      int64_t lane = 0;
      for (; lane + 4 <= count; lane += 4, line += 4 * kPanel) transpose_four_lines(line, columns, {to + lane, kLanes});
      for (; lane < count; ++lane, line += kPanel) {
        for (int64_t column = 0; column < columns; ++column) to[column * kLanes + lane] = line[column];
      }
    }
  }
}

template <int64_t kColumns>
class DotProductTiles {
 public:
  static HWY_FLATTEN void multiply(const BlockProduct& product, const float* weights) {
    for (int64_t top = 0; top < product.rows; top += kRows) write(sum_tile(product, top, weights), product, top);
  }

 private:
  // Eight sums in flight hide the latency of a multiply-add.
  static constexpr int64_t kRows = ceil_div(8, kColumns);
  using Totals = std::array<std::array<float, kColumns>, kRows>;

  // Rows past the last repeat it.
  static HWY_INLINE Totals sum_tile(const BlockProduct& product, int64_t top, const float* weights) {
    std::array<Vector, kRows * kColumns> sums;
    CLEAVE_UNROLL
    for (Vector& sum : sums) sum = zero();
    std::array<const float*, kRows> left;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row)
      left[row] = reinterpret_cast<const float*>(product.left.row(std::min(top + row, product.rows - 1)));
    for (int64_t run = 0; run < product.runs.count; ++run) {
      const int64_t first = run * (product.runs.stride / kFloatBytes);
      for_each_vector(product.k, [&](int64_t k, auto lanes) {
        CLEAVE_UNROLL
        for (int64_t row = 0; row < kRows; ++row) {
          const Vector x = lanes.load(left[row] + first + k);
          CLEAVE_UNROLL
          for (int64_t column = 0; column < kColumns; ++column) {
            Vector& sum = sums[row * kColumns + column];
            sum = hn::MulAdd(x, load(weights + column * kLanes), sum);
          }
        }
        weights += kColumns * kLanes;
      });
    }
    Totals totals;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kRows * kColumns; ++i)
      totals[i / kColumns][i % kColumns] = hn::ReduceSum(Floats(), sums[i]);
    return totals;
  }

  static HWY_INLINE void write(const Totals& totals, const BlockProduct& product, int64_t top) {
    const int64_t left = (product.panels - 1) * kPanel;
    const Rows addend = product.addend.from(top, left);
    const MutableRows results = product.sums.from(top, left);
    for (int64_t row = 0; row < std::min(kRows, product.rows - top); ++row) {
      CLEAVE_UNROLL
      for (int64_t column = 0; column < kColumns; ++column) {
        float value = totals[row][column];
        if (product.bias != nullptr) value += product.bias[left + column];
        if (addend.data != nullptr) value += addend.row(row)[column];
        // In this order of arguments, they keep a NaN.
        results.row(row)[column] = std::min(std::max(value, product.bounds.low), product.bounds.high);
      }
    }
  }
};

}  // namespace

bool prefers_dot_products(int64_t columns, int64_t runs, int64_t k) {
  // In multiply-adds: summing a vector's lanes, and writing the one result.
  constexpr int64_t kFinish = 12;
  return columns <= kMostColumns && 3 * columns * (runs * ceil_div(k, kLanes) + kFinish) < 2 * runs * k;
}

void multiply_by_dot_products(const BlockProduct& product) {
  static constexpr std::array kByColumns{DotProductTiles<1>::multiply, DotProductTiles<2>::multiply,
                                         DotProductTiles<3>::multiply, DotProductTiles<4>::multiply};
  const Scratch weights(product.runs.count * round_up(product.k, kLanes) * product.last_columns);
  transpose_last_panel(product, weights.data());
  kByColumns[product.last_columns - 1](product, weights.data());
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
