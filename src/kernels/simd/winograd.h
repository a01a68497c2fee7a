// Winograd's method for 3x3 windows. Where the direct one takes 9 multiplications for each output, tiles of 2x2, 4x4
// and 6x6 outputs take 16/4, 36/16 and 64/36. After a 2x upsampling the last two take 25/16 and 49/36.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Does nothing and returns false, unless the method applies and is expected to be faster than the direct one.
// It rounds more than that does, and a NaN or an infinity in the input may turn every output of the tiles that read it
// into NaN: see docs/kernels.md.
bool convolve_by_winograd(const Convolution& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
