// Activations, on data that another kernel has just brought into the cache.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// LeakyRelu and PRelu.
HWY_INLINE Vector leaky(Vector x, Vector slope) { return hn::IfThenElse(hn::Lt(x, zero()), hn::Mul(x, slope), x); }

// `to` may be `from`.
void activate(const Activation& activation, const float* from, int64_t count, float* to);
void activate(const Activation& activation, Rows from, int64_t rows, int64_t columns, MutableRows to);
// In place.
void activate(const Activation& activation, MutableRows data, int64_t rows, int64_t columns);

// No result is larger in magnitude, for arguments from `least` to `greatest`.
float largest_output(const Activation& activation, float least, float greatest);

// Copies `count` channels of one pixel through `affine`, whose scale and shift for them start at `first_entry`.
void read_channels(const ChannelAffine& affine, int64_t first_entry, const float* from, int64_t count, float* to);
// The same for some channels of some pixels, which are numbered through the batch.
void read_pixels(const ChannelAffine& affine, const Images& input, Range pixels, Range channels, MutableRows to);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
