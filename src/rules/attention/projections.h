// Recognises a product with constant weights, and its bias.
#pragma once

#include <optional>

#include "ir/node.h"

namespace cleave {

// input @ weights + bias
struct Projection {
  Value* input;
  Value* product;
  Value* result;
  Tensor weights;
  std::optional<Tensor> bias;
};

// Empty unless the value comes from a MatMul or a QuantisedMatMul with a constant matrix, or from the sum of that and a
// bias, which must be the product's only reader.
std::optional<Projection> as_projection(Value* value);

}  // namespace cleave
