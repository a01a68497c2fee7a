// LinearInt4's kernel for many rows on x86 CPUs that have no instruction for bytes.
#pragma once

#include "kernels/simd/formats/register_tile.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

#if CLEAVE_X86_ASSEMBLY
ProductKernel int4_pairs_kernel();
#endif

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
