// Evens out the input channels of layers, where the factors fold into the constants before them.
//
// A layer's output channel has one scale for all its weights. So an input channel with large numbers and small weights
// gets few digits where they count the most. Dividing it by s and multiplying its weights by s leaves the product as
// it is, and the rounding error is about least where s is the root of the ratio of their sizes.
#pragma once

#include "quantise/calibration.h"

namespace cleave::htp {

// Changes only constants, by powers of two, which is exact. `is_kept` may be null.
void equalise_channels(Model& model, const Laboratory& laboratory, const std::function<bool(const Node&)>& is_kept);

}  // namespace cleave::htp
