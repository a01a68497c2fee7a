// Winograd's F(4x4, 3x3): 36 multiplications for 16 outputs, where the direct method takes 144.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Whether it applies and is expected to be faster.
bool suits_winograd(const Convolution& work);

// The relative error is about 2e-6, some ten times the direct method's. A NaN or an infinity in the input may turn
// every output of the 4x4 tiles that read it into NaN.
void convolve_by_winograd(const Convolution& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
