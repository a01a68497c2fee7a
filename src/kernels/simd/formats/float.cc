// The product kernel for floats, which need no packing.
#include "kernels/simd/formats/few_columns.h"
#include "kernels/simd/formats/register_tile.h"
#include "kernels/simd/formats/sparse_rows.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// With AVX-512 the multiply-add reads the scalar itself, which is a tenth faster than a broadcast of its own.
HWY_INLINE void add_scalar_product(Vector& sum, const float& a, Vector b) {
#if CLEAVE_X86_ASSEMBLY && HWY_TARGET < HWY_AVX2
  asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
#else
  add_product(sum, splat(a), b);
#endif
}

// kVectors vectors of the last panel's columns, of which the last has only `lanes`. A narrow tile must be tall to hide
// the latency. Rows past the last repeat it.
template <int64_t kVectors, class Lanes>
HWY_INLINE void multiply_narrow(const BlockProduct& product, int64_t column, Lanes lanes) {
  constexpr int64_t kRows = kVectors == 1 ? 8 : 6;
  const auto load_part = [&](const float* row, int64_t v) {
    return v + 1 < kVectors ? load(row + v * kLanes) : lanes.load(row + v * kLanes);
  };
  const float* weights = reinterpret_cast<const float*>(product.right.row(column / kPanel)) + column % kPanel;
  const Bounds bounds = product.bounds;
  for (int64_t top = 0; top < product.rows; top += kRows) {
    std::array<const float*, kRows> left;
    std::array<std::array<Vector, kVectors>, kRows> sums;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      left[row] = reinterpret_cast<const float*>(product.left.row(std::min(top + row, product.rows - 1)));
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v)
        sums[row][v] = product.bias != nullptr ? load_part(product.bias + column, v) : zero();
    }
    const float* line = weights;
    for (int64_t run = 0; run < product.runs.count; ++run) {
      const int64_t first = run * (product.runs.stride / kFloatBytes);
#pragma GCC unroll 2
      for (int64_t k = first, end = first + product.k; k < end; ++k, line += kPanel) {
        std::array<Vector, kVectors> right;
        CLEAVE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) right[v] = load(line + v * kLanes);
        CLEAVE_UNROLL
        for (int64_t row = 0; row < kRows; ++row) {
          if constexpr (kVectors == 1) {
            add_scalar_product(sums[row][0], left[row][k], right[0]);
          } else {
            const Vector x = splat(left[row][k]);
            CLEAVE_UNROLL
            for (int64_t v = 0; v < kVectors; ++v) add_product(sums[row][v], x, right[v]);
          }
        }
      }
    }
    const Rows addend = product.addend.from(top, column);
    const MutableRows results = product.sums.from(top, column);
    const int64_t rows = product.rows - top;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      if (row == rows) break;
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        Vector sum = sums[row][v];
        if (addend.data != nullptr) sum = hn::Add(sum, load_part(addend.row(row), v));
        sum = clamp(sum, bounds.low, bounds.high);
        v + 1 < kVectors ? store(sum, results.row(row) + v * kLanes) : lanes.store(sum, results.row(row) + v * kLanes);
      }
    }
  }
}

HWY_INLINE bool ends_in_dot_products(const BlockProduct& product) {
  return product.may_use_dot_products && prefers_dot_products(product.last_columns, product.runs.count, product.k);
}

// Inlined, it would have too few registers for its rows.
HWY_NOINLINE HWY_FLATTEN void multiply_last_columns(const BlockProduct& product) {
  if (ends_in_dot_products(product)) return multiply_by_dot_products(product);
  const int64_t first = (product.panels - 1) * kPanel;
  if constexpr (kVectorsPerPanel == 2) {
    if (product.last_columns > kLanes)
      return multiply_narrow<2>(product, first, FirstLanes{static_cast<size_t>(product.last_columns - kLanes)});
  }
  for_each_vector(product.last_columns,
                  [&](int64_t column, auto lanes) { multiply_narrow<1>(product, first + column, lanes); });
}

using FloatMultiplier = WordMultiplier<Floats, 1, add_product>;
constexpr ProductKernel kOnWholePanels = on_vectors<FloatMultiplier>(2);
constexpr ProductRoutine kOnRuns = TileRoutine<FloatMultiplier, kTileRows, kTilePanels, /*kTakesRuns=*/true>::routine();

// Leaves the last panel to the routines above.
void multiply_all_but_last_by(void (*routine)(const BlockProduct&), const BlockProduct& product) {
  BlockProduct whole_panels = product;
  whole_panels.last_columns = kPanel;
  if (--whole_panels.panels > 0) routine(whole_panels);
  multiply_last_columns(product);
}

HWY_INLINE bool is_one_routine_enough(const BlockProduct& product) {
  if constexpr (!kTilesMayBeRagged) return product.last_columns == kPanel;
  // A single vector takes a taller tile, if there are rows for it.
  if (product.panels == 1 && product.rows > kTileRows) return false;
  return !ends_in_dot_products(product);
}

// Small models have many layers of 24 or 40 channels, where the zeros of the last panel would be much of the work.
template <ProductRoutine ProductKernel::* kRoutine>
void multiply_ragged(const BlockProduct& product) {
  const ProductRoutine& routine = product.runs.count > 1 ? kOnRuns : kOnWholePanels.*kRoutine;
  is_one_routine_enough(product) ? routine.multiply(product) : multiply_all_but_last_by(routine.multiply, product);
}

// Unlike add_product, this may take its weights straight from memory.
HWY_INLINE void add_product_freely(Vector& sum, Vector a, Vector b) { sum = hn::MulAdd(a, b, sum); }

void multiply_nonzeros(const BlockProduct& product) {
  const auto routine = SparseRoutine<Floats, add_product_freely>::multiply;
  // Dot products add in an order of their own.
  if (ends_in_dot_products(product)) return multiply_all_but_last_by(routine, product);
  routine(product);
}

}  // namespace

const ProductKernel& float_kernel() {
  static constexpr ProductKernel kKernel = [] {
    ProductKernel kernel = kOnWholePanels;
    kernel.takes_ragged_columns = true;
    kernel.block.multiply = multiply_ragged<&ProductKernel::block>;
    kernel.row.multiply = multiply_ragged<&ProductKernel::row>;
    return kernel;
  }();
  return kKernel;
}

ProductKernel float_kernel(const Extensions& /*extensions*/, int64_t /*rows*/) {
  ProductKernel kernel = float_kernel();
  kernel.multiply_nonzeros = multiply_nonzeros;
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
