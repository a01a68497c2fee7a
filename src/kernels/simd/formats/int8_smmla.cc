// The 8-bit product on Arm's smmla, which multiplies 2 x 8 bytes by 8 x 2 into 2 x 2 sums. Two lines of a panel are
// zipped into that shape once for six rows.
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/formats/int8_finish.h"

#if HWY_ARCH_ARM_A64
HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kMostPairs = 3;
constexpr int64_t kQuarters = kPanel / kLanes;
using Doubles = hn::Repartition<uint64_t, Floats>;

HWY_INLINE void add_matrix_product(IntegerVector& sums, IntegerVector rows, IntegerVector columns) {
  asm(".arch armv8.2-a+i8mm\n\tsmmla %0.4s, %1.16b, %2.16b" : "+w"(sums.raw) : "w"(rows.raw), "w"(columns.raw));
}

// Eight bytes of a row, and then those of the next.
HWY_INLINE IntegerVector load_pair(const std::byte* row, int64_t stride) {
  const hn::Half<Integers> half;
  return hn::Combine(Integers(), load_as(half, row + stride), load_as(half, row));
}

// Adds the products of kPairs pairs of rows and one panel to `carry_in`, which may be null, and writes the sums.
template <int64_t kPairs>
HWY_FLATTEN void multiply_pairs(PackedRows left, const std::byte* panel, int64_t k, Strided<const int32_t> carry_in,
                                Strided<int32_t> to) {
  std::array<std::array<IntegerVector, 2 * kQuarters>, kPairs> sums;
  for (auto& pair : sums) pair.fill(hn::Zero(Integers()));
  for (int64_t i = 0; i < k; i += 8, panel += 2 * kLineBytes) {
    std::array<IntegerVector, kPairs> rows;
    CLEAVE_UNROLL
    for (int64_t pair = 0; pair < kPairs; ++pair) rows[pair] = load_pair(left.row(2 * pair) + i, left.stride);
    CLEAVE_UNROLL
    for (int64_t quarter = 0; quarter < kQuarters; ++quarter) {
      const IntegerVector first = load_as(Integers(), panel + quarter * kVectorBytes);
      const IntegerVector second = load_as(Integers(), panel + kLineBytes + quarter * kVectorBytes);
      const IntegerVector lower = hn::InterleaveLower(Integers(), first, second);
      const IntegerVector upper = hn::InterleaveUpper(Integers(), first, second);
      CLEAVE_UNROLL
      for (int64_t pair = 0; pair < kPairs; ++pair) {
        add_matrix_product(sums[pair][2 * quarter], rows[pair], lower);
        add_matrix_product(sums[pair][2 * quarter + 1], rows[pair], upper);
      }
    }
  }

  const auto write = [&](hn::Vec<Doubles> pairs, int64_t row, int64_t column) {
    IntegerVector sum = hn::BitCast(Integers(), pairs);
    if (carry_in.data != nullptr) sum = hn::Add(sum, hn::LoadU(Integers(), carry_in.row(row) + column));
    hn::StoreU(sum, Integers(), to.row(row) + column);
  };
  CLEAVE_UNROLL
  for (int64_t pair = 0; pair < kPairs; ++pair) {
    CLEAVE_UNROLL
    for (int64_t quarter = 0; quarter < kQuarters; ++quarter) {
      const auto lower = hn::BitCast(Doubles(), sums[pair][2 * quarter]);
      const auto upper = hn::BitCast(Doubles(), sums[pair][2 * quarter + 1]);
      write(hn::InterleaveLower(Doubles(), lower, upper), 2 * pair, quarter * kLanes);
      write(hn::InterleaveUpper(Doubles(), lower, upper), 2 * pair + 1, quarter * kLanes);
    }
  }
}

HWY_FLATTEN void multiply(const BlockProduct& product) {
  constexpr std::array kByPairs{multiply_pairs<1>, multiply_pairs<2>, multiply_pairs<kMostPairs>};
  std::array<int32_t, 2 * kMostPairs * kPanel> sums{};
  for (int64_t panel = 0; panel < product.panels; ++panel) {
    const int64_t column = panel * kPanel;
    for (int64_t top = 0; top < product.rows; top += 2 * kMostPairs) {
      const Range rows{top, std::min(top + 2 * kMostPairs, product.rows)};
      const bool carries = product.carry_out.data != nullptr;
      const Strided<int32_t> to = carries ? product.carry_out.from(top, column) : Strided<int32_t>{sums.data(), kPanel};
      kByPairs[(rows.size() - 1) / 2](product.left.from(top, 0), product.right.row(panel), product.k,
                                      product.carry_in.from(top, column), to);
      if (!carries) finish_sums<1>(product, to, rows, column);
    }
  }
}

}  // namespace

ProductRoutine smmla_routine() { return {multiply, 1}; }

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
#endif
