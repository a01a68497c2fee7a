// Float products of layers with one panel, two terms at a time. With AVX-512 a plain tile would have one vector for
// each row, and would wait for its loads.
#pragma once

#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// The kernel for a whole layer, whose rows lie in so many runs. It is that of the weights' format, unless two terms at
// a time are faster. Those round differently, so the choice ignores the number of rows.
ProductKernel kernel_for_layer(const Linear& work, int64_t runs = 1);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
