// What the `ai.cleave` operators have in common: the channels-last layout, activations and normalisation.
#pragma once

#include <optional>
#include <string>

#include "ir/builder.h"

namespace cleave {

// The permutations between [batch, channels, spatial axes...] and [batch, spatial axes..., channels].
Ints to_channels_last(int64_t rank);
Ints to_channels_first(int64_t rank);
Value* add_channels_first(Builder& builder, Value* x, int64_t rank);
Value* add_channels_last(Builder& builder, Value* x, int64_t rank);

AttributeSchema activation_attributes();
// The attribute "activation" and its parameters, if the node is an activation that the kernels have.
std::optional<Attributes> as_activation(const Node& node);
// The reverse. The attributes' names start with `prefix`. Throws Error for an unknown name.
Value* add_activation(Builder& builder, const Attributes& attributes, const std::string& prefix, Value* x);

// The body of a group normalisation whose gain, bias and addend are the node's inputs from `first_input` on, and whose
// attributes' names start with `prefix`. `x` is channels-first, and so is the result.
Value* add_group_norm(Builder& builder, const Node& node, size_t first_input, const std::string& prefix, Value* x);
// The body of an upsampling. `x` is channels-first, and so is the result.
Value* add_nearest_upsampling(Builder& builder, Value* x, const Ints& factors);

// The first input's shape, with unknown sizes if it has none. Throws Error if its rank is another.
Shape input_shape_of_rank(const Node& node, int64_t rank);
// A channels-last shape after the window that the attributes describe.
Shape slide_window(const Attributes& attributes, Shape shape);
// "kernel_shape", "strides", "dilations" and "pads".
Attributes window_of(const Attributes& attributes);

}  // namespace cleave
