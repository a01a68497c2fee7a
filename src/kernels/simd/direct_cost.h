// What a direct convolution is expected to take, which each of Winograd's methods must beat.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// `cost` is in multiply-adds. The answer may depend on a sample of the input, since only the direct method can skip
// its zeros. It does not depend on the threads.
bool direct_costs_at_most(const Convolution& work, double cost);

// Estimates the share of nonzeros in the patches.
double sample_patches(const Convolution& work);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
