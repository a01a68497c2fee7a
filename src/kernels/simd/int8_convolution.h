// A convolution on bytes whose pixels are prepared once, and not again for each tap that reads them.
#pragma once

#include "kernels/simd/finite_check.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// `product` is the convolution as a product of its patches. It declines unless the weights are bytes, the window has
// several taps, and the quantiser treats each pixel alone.
Outcome convolve_prepared_pixels(const Convolution& work, const Linear& product, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
