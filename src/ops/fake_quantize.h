// The quantiser of quantisation-aware training, which rounds to a grid but stays in floats.
#pragma once

#include "ir/op_def.h"

#define CLEAVE_FAKE_QUANTIZE_OPERATORS(X) X(FakeQuantize)

namespace cleave::op {

// FakeQuantize(x, low, high, first, last) clips x to [low, high], rounds it to the nearest of `levels` evenly spaced
// points there, halves upwards, and gives the matching point of [first, last]. The limits broadcast into x.
extern const OpDef FakeQuantize;

}  // namespace cleave::op
