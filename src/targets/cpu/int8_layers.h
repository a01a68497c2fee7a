// Turns a float32 Linear or Convolution into its 8-bit form.
//
// A few huge channels would take the whole range of a byte. So the input is centred, and its spread is shared with the
// weights (smoothed), and both operands are rotated by a Hadamard transform, which spreads each channel over a block.
// None of that changes the product. Only the rounding that follows does.
#pragma once

#include <string>
#include <vector>

#include "ir/builder.h"

namespace cleave {

// For each input channel of a layer. Those of a convolution are taken after its normalisation, if it has one.
struct ChannelStatistics {
  std::vector<double> mean;
  std::vector<double> deviation;
};

// Empty if the layer has an 8-bit form that is faster than it.
std::string why_no_int8(const Node& layer);

// Adds the 8-bit form of such a layer, on the same inputs. It reads the weights once, and they are read again when the
// result is written. Throws Decline if a weight or a statistic is not finite.
Value* add_int8_layer(Builder& builder, const Node& layer, const ChannelStatistics& statistics);

}  // namespace cleave
