// The product kernel for paired floats, which uses Winograd's inner product:
//
//   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
//
// The last two terms belong to a row and to a column, and are summed once for each. So two additions take the place of
// a multiplication, on CPUs whose adders would be idle. Of each four terms the first two are paired, which keeps both
// kinds of unit busy. Rows are scaled to the magnitude of the weights, since the additions would lose the smaller.
#include <cmath>
#include <limits>

#include "kernels/simd/formats/register_tile.h"
#include "kernels/simd/formats/sum_of_squares.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// With AVX-512, 20 sums and the operands of a pair take all 32 registers.
constexpr int64_t kPairedRows = kLanes == kPanel ? 5 : 4;

static_assert(kRound == kTermsPerPair);

// Terms after the last whole round are not paired.
HWY_INLINE int64_t in_rounds(int64_t k) { return k / kRound * kRound; }

// sum += (a0 + b1) * (a1 + b0)
HWY_INLINE void add_pair(Vector& sum, Vector a0, Vector a1, Vector b0, Vector b1) {
#if CLEAVE_X86_ASSEMBLY
  Vector first;
  Vector second;
  asm volatile("vaddps %6, %3, %1; vaddps %5, %4, %2; vfmadd231ps %2, %1, %0"
               : "+v"(sum.raw), "=&v"(first.raw), "=&v"(second.raw)
               : "v"(a0.raw), "v"(a1.raw), "v"(b0.raw), "v"(b1.raw));
#else
  sum = hn::MulAdd(hn::Add(a0, b1), hn::Add(a1, b0), sum);
#endif
}

HWY_INLINE const float* floats_at(const std::byte* data) { return reinterpret_cast<const float*>(data); }

// Row p of `lines` is a line of panel p.
HWY_INLINE const float* vector_of(PackedRows lines, int64_t v) {
  return floats_at(lines.row(v / kVectorsPerPanel)) + v % kVectorsPerPanel * kLanes;
}

struct PairedMultiplier : WordMultiplier<Floats, 1, add_product> {
  // A packed row is followed by the sum of its pairs' products.
  template <class AnyTile>
  static HWY_INLINE void start(AnyTile& tile, const BlockProduct& product, int64_t top, int64_t left) {
    std::array<Vector, AnyTile::kVectors> of_columns;
    PackedRows blocks = as_packed(product.block_scales.from(left / kPanel, 0));
    CLEAVE_UNROLL
    for (int64_t v = 0; v < AnyTile::kVectors; ++v) of_columns[v] = hn::Neg(load(vector_of(blocks, v)));
    for (int64_t first = kPairedBlock; first < product.k; first += kPairedBlock) {
      blocks.data += kLineBytes;
      CLEAVE_UNROLL
      for (int64_t v = 0; v < AnyTile::kVectors; ++v)
        of_columns[v] = hn::Sub(of_columns[v], load(vector_of(blocks, v)));
    }
    const float* of_rows = floats_at(product.left.row(top)) + product.k;
    const int64_t stride = product.left.stride / kFloatBytes;
    tile.for_each_sum([&](Vector& sum, int64_t row, int64_t i) {
      sum = hn::Sub(of_columns[i / kLanes], splat(of_rows[row * stride]));
    });
  }

  template <class AnyTile>
  static HWY_INLINE void add_round(AnyTile& tile, PackedRows left, PackedRows right) {
    std::array<std::array<Vector, 2>, AnyTile::kVectors> weights;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < AnyTile::kVectors; ++v) {
      const float* line = vector_of(right, v);
      weights[v] = {load(line), load(line + kPanel)};
    }
    CLEAVE_UNROLL
    for (int64_t row = 0; row < AnyTile::kRows; ++row) {
      const Vector a0 = splat(floats_at(left.row(row))[0]);
      const Vector a1 = splat(floats_at(left.row(row))[1]);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < AnyTile::kVectors; ++v) add_pair(tile.sums[row][v], a0, a1, weights[v][0], weights[v][1]);
    }
    CLEAVE_UNROLL
    for (int64_t line = 2; line < kRound; ++line)
      add_line(tile, left.from(0, line * kFloatBytes), right.from(0, line * kLineBytes));
  }
};

HWY_INLINE void write_row(const float* row, int64_t k, float factor, float* to) {
  Vector products = zero();
  for_each_vector(in_rounds(k), [&](int64_t i, auto lanes) {
    const Vector x = hn::Mul(lanes.load(row + i), splat(factor));
    store(x, to + i);
    products = hn::MulAdd(x, hn::Reverse2(Floats(), x), products);
  });
  for (int64_t i = in_rounds(k); i < k; ++i) to[i] = row[i] * factor;
  const Vector first_of_each_round = hn::Dup128VecFromValues(Floats(), 1, 0, 0, 0);
  to[k] = hn::ReduceSum(Floats(), hn::Mul(products, first_of_each_round));
}

struct Scaling {
  float factor;
  float inverse;
};

// For a row whose squares leave the range of floats. The inverse is NaN if only plain products can take it.
HWY_NOINLINE Scaling scaling_of_extreme_row(const float* row, int64_t k, float norm) {
  Largest largest;
  largest.take(row, k);
  // Scaled back by 0, the sums of a row of zeros are exact.
  if (largest.bits() == 0) return {0, 0};
  double sum = 0;
  for (int64_t i = 0; i < k; ++i) sum += static_cast<double>(row[i]) * row[i];
  constexpr double kGreatestFactor = 1e36;
  const double factor = norm / std::sqrt(sum);
  if (factor >= 1 / kGreatestFactor && factor <= kGreatestFactor)
    return {static_cast<float>(factor), static_cast<float>(1 / factor)};
  return {0, std::numeric_limits<float>::quiet_NaN()};
}

HWY_FLATTEN void scale_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                            MutableRows scales) {
  // Between these, a sum of squares has neither overflowed nor lost anything that matters.
  constexpr float kLeastSum = 1e-28F;
  constexpr float kGreatestSum = 1e28F;
  const float norm = quantiser.scale * std::sqrt(static_cast<float>(k));
  // A batch of rows shares its roots and divisions, and hides the latency of the sums.
  std::array<float, kLanes> sums{};
  std::array<float, kLanes> factors{};
  std::array<float, kLanes> inverses{};
  for (int64_t first = 0; first < rows; first += kLanes) {
    const int64_t count = std::min(kLanes, rows - first);
    for (int64_t i = 0; i < count; ++i) sums[i] = sum_of_squares_of_row(from.row(first + i), k);
    const Vector lengths = hn::Sqrt(load(sums.data()));
    store(hn::Div(splat(norm), lengths), factors.data());
    store(hn::Div(lengths, splat(norm)), inverses.data());
    for (int64_t i = 0; i < count; ++i) {
      const float* row = from.row(first + i);
      const bool is_ordinary = sums[i] >= kLeastSum && sums[i] <= kGreatestSum;
      const Scaling scaling = is_ordinary ? Scaling{factors[i], inverses[i]} : scaling_of_extreme_row(row, k, norm);
      write_row(row, k, scaling.factor, as_floats(to).row(first + i));
      *scales.row(first + i) = scaling.inverse;
    }
  }
}

void copy_panels(const Weights& weights, int64_t panels, int64_t k, float* to) {
  std::copy_n(floats_at(weights.panels), panels * k * kPanel, to);
}

}  // namespace

ProductKernel paired_kernel(const Extensions& /*extensions*/, int64_t /*rows*/) {
  constexpr ProductRoutine kRoutine = TileRoutine<PairedMultiplier, kPairedRows, kTilePanels>::routine();
  return {.row_trailer_bytes = kFloatBytes,
          .k_per_block = kPairedBlock,
          .k_unit = kPairedBlock,
          .takes_ragged_columns = kTilesMayBeRagged,
          .tile_rows = kPairedRows,
          .multiply_adds_per_cycle = 5 * kLanes / 2,
          .block = kRoutine,
          .row = kRoutine,
          .pack_rows = scale_rows,
          .unpack_panels = copy_panels};
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
