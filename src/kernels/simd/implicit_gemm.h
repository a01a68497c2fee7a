// A direct convolution that gathers no patches. Along a row of the output they are evenly spaced in the input, and each
// row of the window is one run of floats. That pays for layers with few outputs, such as a model's first.
#pragma once

#include "kernels/simd/finite_check.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// `product` is the convolution as a Linear. It declines unless the weights are floats and this way is the faster.
Outcome convolve_by_implicit_gemm(const Convolution& work, const Linear& product, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
