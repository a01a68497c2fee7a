// What a product loses on a device that adds up in fp16.
#pragma once

#include <optional>
#include <vector>

#include "ir/node.h"

namespace cleave {

struct AccumulationLoss {
  // The root mean square of the error in one element of the result. Infinite if a sum overflowed.
  double error = 0;
  // How many times larger than the largest sum a partial sum got.
  double overshoot = 1;
};

// Adds up some sums like the node's own, term by term and rounding at each step. Empty unless the node is a MatMul,
// Gemm, Conv or ConvTranspose of these float32 operands.
std::optional<AccumulationLoss> sample_accumulation(const Node& node, const std::vector<Tensor>& operands);

}  // namespace cleave
