// The product kernel for floats, which need no packing.
#include "kernels/simd/formats/register_tile.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if CLEAVE_X86_ASSEMBLY
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// Up to one vector of columns, for which a tile must be tall to hide the latency. Rows past the last repeat it.
template <class Lanes>
HWY_INLINE void multiply_narrow(const BlockProduct& product, int64_t column, Lanes lanes) {
  constexpr int64_t kRows = 8;
  const float* weights = reinterpret_cast<const float*>(product.right.row(column / kPanel)) + column % kPanel;
  const Vector bias = product.bias != nullptr ? lanes.load(product.bias + column) : zero();
  for (int64_t top = 0; top < product.rows; top += kRows) {
    std::array<const float*, kRows> left;
    std::array<Vector, kRows> sums;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      left[row] = reinterpret_cast<const float*>(product.left.row(std::min(top + row, product.rows - 1)));
      sums[row] = bias;
    }
    for (int64_t k = 0; k < product.k; ++k) {
      const Vector weight = load(weights + k * kPanel);
      CLEAVE_UNROLL
      for (int64_t row = 0; row < kRows; ++row) add_product(sums[row], splat(left[row][k]), weight);
    }
    const Rows addend = product.addend.from(top, column);
    const MutableRows results = product.sums.from(top, column);
    const Bounds bounds = product.bounds;
    const int64_t rows = product.rows - top;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      if (row == rows) break;
      if (addend.data != nullptr) sums[row] = hn::Add(sums[row], lanes.load(addend.row(row)));
      lanes.store(clamp(sums[row], bounds.low, bounds.high), results.row(row));
    }
  }
}

HWY_FLATTEN void multiply_last_columns(const BlockProduct& product) {
  for_each_vector(product.last_columns, [&](int64_t column, auto lanes) {
    multiply_narrow(product, (product.panels - 1) * kPanel + column, lanes);
  });
}

constexpr ProductKernel kOnWholePanels = on_vectors<WordMultiplier<Floats, 1, add_product>>(2);

// Small models have many layers of 24 or 40 channels, where the zeros of the last panel would be much of the work.
template <ProductRoutine ProductKernel::* kRoutine>
void multiply_ragged(const BlockProduct& product) {
  if (product.last_columns == kPanel) return (kOnWholePanels.*kRoutine).multiply(product);
  BlockProduct whole_panels = product;
  if (--whole_panels.panels > 0) (kOnWholePanels.*kRoutine).multiply(whole_panels);
  multiply_last_columns(product);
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

ProductKernel float_kernel(const Extensions& /*extensions*/, int64_t /*rows*/) { return float_kernel(); }

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
