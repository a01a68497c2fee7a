#include "kernels/simd/product_kernel.h"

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

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
