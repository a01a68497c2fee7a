// What the operators on channels-last images have in common.
#pragma once

#include "abi/parts.h"
#include "ops/expr/expr.h"

namespace cleave {

// The permutations between [batch, channels, spatial axes...] and [batch, spatial axes..., channels].
Ints to_channels_last(int64_t rank);
Ints to_channels_first(int64_t rank);
Value* add_channels_first(Builder& builder, Value* x, int64_t rank);
Value* add_channels_last(Builder& builder, Value* x, int64_t rank);

// For bodies. The images are channels-first.
Expr normalise_groups(Expr image, const Node& node, const abi::NormalisationKeys& keys);
Expr repeat_pixels(Expr image, const Ints& factors);

// For bodies, with the node's window. The images are channels-last, and the taps come in the order of the weights.
Expr with_padding(const Node& node, Expr image);
Exprs pixels_under_taps(const Node& node, Expr padded);

// The first input's shape, with unknown sizes if it has none. Throws Error if its rank is another.
Shape input_shape_of_rank(const Node& node, int64_t rank);
// A channels-last shape after the window that the attributes describe.
Shape slide_window(const Attributes& attributes, Shape shape);
// "kernel_shape", "strides", "dilations" and "pads".
Attributes window_of(const Attributes& attributes);

}  // namespace cleave
