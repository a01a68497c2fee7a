#include "kernels/simd/product_kernel.h"

#include <stdexcept>

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

const ProductKernel& product_kernel(NumberFormat format, const Extensions& extensions, int64_t rows) {
  switch (format) {
    case NumberFormat::kFloat:
      return float_kernel();
    case NumberFormat::kInt16:
      return int16_kernel(extensions.dot_products);
    case NumberFormat::kInt8:
      return int8_kernel(extensions, rows);
  }
  throw std::logic_error("a number format has no product kernel");
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
