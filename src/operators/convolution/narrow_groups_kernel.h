// Grouped convolution with groups of four or eight channels and three taps in a row, as in ResNeXt and RegNet.
#pragma once

#include "kernels/simd/vector.h"
#include "operators/convolution/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

bool has_narrow_groups(const GroupedConvolution& work);
void convolve_narrow_groups(const GroupedConvolution& work, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
