// Winograd's method for a dilated 3x3 convolution, as in the backbone and the pyramid of DeepLab.
#pragma once

#include "kernels/simd/finite_check.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// It declines unless it is expected to be faster than the direct method.
Outcome convolve_dilated_by_winograd(const Convolution& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
