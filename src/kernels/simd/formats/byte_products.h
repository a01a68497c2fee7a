// The instructions that sum four products of bytes in each word.
#pragma once

#include "kernels/simd/formats/register_tile.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

#if CLEAVE_X86_ASSEMBLY
// With VNNI. The first operand is unsigned.
HWY_INLINE void add_byte_products(IntegerVector& sum, IntegerVector first, IntegerVector second) {
  if constexpr (HWY_TARGET == HWY_AVX2) {
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(first.raw), "v"(second.raw));
  } else {
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(first.raw), "v"(second.raw));
  }
}
#elif HWY_ARCH_ARM_A64
// With sdot. Both operands are signed.
HWY_INLINE void add_byte_products(IntegerVector& sum, IntegerVector first, IntegerVector second) {
  asm(".arch armv8.2-a+dotprod\n\tsdot %0.4s, %1.16b, %2.16b" : "+w"(sum.raw) : "w"(first.raw), "w"(second.raw));
}
#endif

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
