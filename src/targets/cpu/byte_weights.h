// The weights of a QuantisedMatMul or a QuantisedConv, in the layout of the 8-bit kernels.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// The node's data and bias, and its weights, scales and column sums, at the places where those kernels have them.
// Throws Decline unless the weights are constant.
Values add_byte_weights(Builder& builder, const Node& product);

}  // namespace cleave
