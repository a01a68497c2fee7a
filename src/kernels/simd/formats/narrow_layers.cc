#include "kernels/simd/formats/narrow_layers.h"

#include "kernels/simd/formats/few_columns.h"
#include "kernels/simd/two_terms.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

template <int64_t kRows, int64_t kVectors>
class TwoTermTiles {
 public:
  // A tile's rows past the last repeat it.
  static HWY_FLATTEN void multiply(const BlockProduct& product, Range rows) {
    for (int64_t top = rows.begin; top < rows.end; top += kRows) {
      Left left;
      CLEAVE_UNROLL
      for (int64_t row = 0; row < kRows; ++row)
        left[row] = reinterpret_cast<const float*>(product.left.row(std::min(top + row, rows.end - 1)));
      Sums sums;
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = zero();

      const auto* line = reinterpret_cast<const float*>(product.right.data);
      for (int64_t run = 0; run < product.runs.count; ++run) {
        int64_t k = run * (product.runs.stride / kFloatBytes);
        const int64_t last = k + product.k - 1;
        for (; k < last; k += 2, line += 2 * kPanel) add<2>(sums, left, k, line);
        if (k > last) continue;
        add<1>(sums, left, k, line);
        line += kPanel;
      }
      write(sums, product, {top, rows.end});
    }
  }

 private:
  using Left = std::array<const float*, kRows>;
  using Sums = std::array<std::array<Vector, kVectors>, kRows>;

  template <size_t kTerms>
  static HWY_INLINE void add(Sums& sums, const Left& left, int64_t k, const float* line) {
    std::array<Vector, kVectors> right;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) right[v] = two_terms::load_weights<kTerms>(line + v * two_terms::kOutputs);
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      const Vector x = two_terms::splat_inputs<kTerms>(left[row] + k);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) sums[row][v] = hn::MulAdd(x, right[v], sums[row][v]);
    }
  }

  static HWY_INLINE void write(const Sums& sums, const BlockProduct& product, Range rows) {
    const FirstLanes lanes{static_cast<size_t>(product.last_columns)};
    const Vector bias = product.bias != nullptr ? lanes.load(product.bias) : zero();
    const Rows addend = product.addend.from(rows.begin, 0);
    const MutableRows results = product.sums.from(rows.begin, 0);
    const Bounds bounds = product.bounds;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      if (row == rows.size()) break;
      Vector value = hn::Add(two_terms::totals(sums[row][0], sums[row][kVectors - 1]), bias);
      if (addend.data != nullptr) value = hn::Add(value, lanes.load(addend.row(row)));
      lanes.store(clamp(value, bounds.low, bounds.high), results.row(row));
    }
  }
};

template <int64_t kVectors>
void multiply_by_two_terms(const BlockProduct& product) {
  constexpr int64_t kTall = 8;
  constexpr int64_t kLow = 4;
  const int64_t rest = product.rows % kTall;
  const int64_t in_tall_tiles = rest > kLow ? product.rows : product.rows - rest;
  TwoTermTiles<kTall, kVectors>::multiply(product, {0, in_tall_tiles});
  if (in_tall_tiles < product.rows) TwoTermTiles<kLow, kVectors>::multiply(product, {in_tall_tiles, product.rows});
}

// Layers of 24 or 40 columns would gain only with a K of over 100, which few of them have.
bool prefers_two_terms(const Linear& work, int64_t runs) {
  return work.weights.format == &kFloat && work.columns <= kPanel && !work.is_gated() && !work.is_slab &&
         !prefers_dot_products(work.columns, runs, work.k / runs);
}

}  // namespace

ProductKernel kernel_for_layer(const Linear& work, int64_t runs) {
  ProductKernel kernel = product_kernel(work.weights.format, work.extensions, work.rows);
  if (kLanes < kPanel || !prefers_two_terms(work, runs)) return kernel;
  kernel.block.multiply = work.columns > two_terms::kOutputs ? multiply_by_two_terms<2> : multiply_by_two_terms<1>;
  kernel.row.multiply = kernel.block.multiply;
  kernel.multiply_nonzeros = nullptr;
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
