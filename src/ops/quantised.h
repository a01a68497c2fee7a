// What the forms of a quantised model have in common, whichever tool wrote it.
#pragma once

#include "abi/parts.h"
#include "ir/node.h"

#define CLEAVE_QUANTISED_OPERATORS(X) X(QuantisedMatMul) X(QuantisedConv)

namespace cleave {

// The inputs of both products.
enum QuantisedInput : uint8_t { kQuantisedData, kQuantisedWeights, kQuantisedBias, kQuantisedScales };

namespace op {

// The product of float32 data, after it is rounded to bytes, and int8 weights times a scale for each output channel.
// The attributes `quantiser`, `input_scale` and `input_zero_point` say how the data is rounded: "static" or "dynamic",
// as for LinearInt8. The weights are [K, channels], or as Conv has them. The bias is optional, and float32.
extern const OpDef QuantisedMatMul;
extern const OpDef QuantisedConv;

}  // namespace op

// The three attributes that say how a product's data is rounded.
Attributes quantiser_of(const Node& product);

}  // namespace cleave
