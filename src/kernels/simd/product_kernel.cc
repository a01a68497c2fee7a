#include "kernels/simd/product_kernel.h"

#include <stdexcept>

#include "kernels/scratch.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

void ProductKernel::multiply_expanded(BlockProduct product) const {
  const int64_t stride = spread_bytes(ceil_div(product.k, expanded_k_per_line) * kLineBytes);
  const ByteScratch expanded(product.panels * stride);
  expand_panels(product, {expanded.data(), stride});
  product.right = {expanded.data(), stride};
  routine_for(product.rows).multiply(product);
}

ProductKernel product_kernel(NumberFormat format, const Extensions& extensions, int64_t rows) {
  switch (format) {
    case NumberFormat::kFloat:
      return float_kernel();
    case NumberFormat::kInt16:
      return int16_kernel(extensions.dot_products);
    case NumberFormat::kInt8:
      return int8_kernel(extensions, rows);
    case NumberFormat::kInt4:
      return int4_kernel(extensions, rows);
    case NumberFormat::kBlocked:
      return blocked_kernel(extensions.dot_products, rows);
  }
  throw std::logic_error("a number format has no product kernel");
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
