// Winograd's method along one axis, for the long windows and dilations of models of sound. Where the direct method
// takes 2, 3, 5, 7 and 11 multiplications for each output, it takes 1.25, 1.5, 2, 3.25 and 5.
#pragma once

#include "kernels/simd/finite_check.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// It declines unless the weights are floats, the window is one row, and it expects to be faster.
Outcome convolve_signal_by_winograd(const Convolution& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
