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

}  // namespace

const ProductKernel& float_kernel() {
  static constexpr ProductKernel kKernel = on_vectors<WordMultiplier<Floats, 1, add_product>>(2);
  return kKernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
