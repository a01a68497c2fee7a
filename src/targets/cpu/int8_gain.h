// What 8 bits save over 16, in cycles of a core with AVX-512 and VNNI.
//
// It is an estimate from the sizes, and no timing, so that a compile gives the same file each time. Matrix tiles gain
// more from bytes than vectors do, so a layer that gains here gains there too.
#pragma once

#include "ir/node.h"

namespace cleave {

// For a Linear or a Convolution that gives so many elements in one run.
double multiply_adds_of(const Node& layer, double output_elements);

// The same, or an embedding. It is 0 or less for one that is faster in 16 bits.
double int8_gain(const Node& layer, double output_elements);

// The same for an Attention that has so many keys, if its scores are products of bytes.
double byte_scores_gain(const Node& attention, double output_elements, double keys);

// The same for 4 bits in place of 8. They save nothing but the fetching of weights.
double int4_gain(const Node& layer);

}  // namespace cleave
