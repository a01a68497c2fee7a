// Rounds float weights to the blocks of MatMulNBits.
#pragma once

#include "quantise/matrix.h"
#include "targets/contrib/blocked_weights.h"

namespace cleave::contrib {

// `weights` are finite float32, [K, N]. `inputs` are matrices of rows that the layer has multiplied, by which later
// channels make up for the errors of earlier ones. With none, each weight is rounded to the nearest. Throws Decline if
// a number overflows.
BlockedWeights round_to_blocks(const Tensor& weights, int64_t bits, const std::vector<Tensor>& inputs,
                               const MatrixProducts& products);

}  // namespace cleave::contrib
