// Turns a float32 Linear or Convolution into its 8-bit form.
//
// A few huge channels would take the whole range of a byte. So the input is centred, and its spread is shared with the
// weights (smoothed), and both operands are rotated by a Hadamard transform, which spreads each channel over a block.
// None of that changes the product. Only the rounding that follows does.
#pragma once

#include "quantise/calibration.h"

namespace cleave {

// Empty if the layer has an 8-bit form that can be faster than it.
std::string why_no_int8(const Node& layer);

// What the layer multiplies: its input, after a convolution's normalisation.
Value* add_operand_of(Builder& builder, const Node& layer);

// Makes the 8-bit form of such a layer, or of a copy of it. This reads the weights once, and they are read again when
// a model is written. Throws Decline if a weight or a statistic is not finite.
Experiment::Form int8_form(const Node& layer, const ChannelStatistics& statistics);

}  // namespace cleave
