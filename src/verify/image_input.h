// A picture as a model's input.
#pragma once

#include "ir/node.h"

namespace cleave {

// In the input's layout, scaled to the sides that it fixes. The values run from 0 to 255, in RGB order.
// Throws Error for a damaged file, or an input that is no image.
Tensor image_for(const Value& input, const Bytes& file);

}  // namespace cleave
