// The 4-bit form of a float32 Linear.
#pragma once

#include "targets/cpu/rotated_layer.h"

namespace cleave {

// `inputs` are matrices of rows that the layer has multiplied. With none, each weight is rounded to the nearest. Throws
// Decline if a number overflows.
StoredWeights int4_weights(const RotatedLayer& layer, const std::vector<Tensor>& inputs,
                           const MatrixProducts& products);

}  // namespace cleave
