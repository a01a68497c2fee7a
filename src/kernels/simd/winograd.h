// Winograd's method for images. Where a direct 3x3 window takes 9 multiplications for each output, tiles of 2x2, 4x4
// and 6x6 outputs take 16/4, 36/16 and 64/36. After a 2x upsampling the last two take 25/16 and 49/36, and with a
// stride of 2 the first two take 25/4 and 81/16. Dense windows of 2x2 and 5x5 are served too.
#pragma once

#include "kernels/simd/finite_check.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

bool is_dense_3x3(const Convolution& work, const Window& window);

// Whether the window is a dense 3x3, and the weights and channels suit the method.
bool suits_winograd(const Convolution& work);
// What the best of these is expected to take, in multiply-adds.
double winograd_cost(const Convolution& work);

// It declines unless the method applies and is expected to be faster than the direct one. It rounds more than that.
Outcome convolve_by_winograd(const Convolution& work, const Threads& threads);
// The same for work that suits it, whatever it costs.
Outcome convolve_on_best_tiles(const Convolution& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
