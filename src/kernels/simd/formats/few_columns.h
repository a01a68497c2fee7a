// Float products with so few columns that a vector along them would be mostly idle, as in the last layer of a model
// that makes an image or a sound. Here the vectors lie along K.
#pragma once

#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Whether that is faster, for rows in runs of `k`. It rounds differently, so the number of rows has no say: that
// depends on the threads.
bool prefers_dot_products(int64_t columns, int64_t runs, int64_t k);

// Computes the columns of the last panel.
void multiply_by_dot_products(const BlockProduct& product);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
