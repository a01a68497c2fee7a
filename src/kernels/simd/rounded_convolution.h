// An 8-bit convolution whose pixels are rounded before its patches are.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// `product` is the convolution as a product of its patches. It first rounds the pixels, unless they arrive rounded.
void convolve_rounded_pixels(const Convolution& work, const Linear& product, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
