// Decides whether a float product is paired. That changes its rounding, so it is decided once for a call, and not by
// each task. See docs/paired-products.md.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// `work` in the format kPairedFloat if that is allowed and faster, or else as it is. Either way the choice is final.
// `density` estimates the share of the rows' elements that are not zero.
Linear paired_if_faster(Linear work, FunctionRef<double()> density);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
