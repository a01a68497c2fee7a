// The sliding window of a convolution or a pool, and the sizes of images after it.
#pragma once

#include "ir/attribute_schema.h"
#include "ir/node.h"
#include "ops/attribute_keys.h"

namespace cleave {

// Strides, dilations and pads.
AttributeSchema window_attributes();

// Fills in strides, dilations and pads to suit "kernel_shape", and checks them. Pads stay absent under SAME padding.
void normalise_window(Attributes& attributes);

// The output's size along spatial axis `axis`, for normalised attributes. Honours "auto_pad" and "ceil_mode" if
// present.
Dim window_output_size(const Attributes& attributes, size_t axis, Dim input_size);

// What a Resize makes of a size.
Dim scaled_size(Dim size, double scale);

}  // namespace cleave
