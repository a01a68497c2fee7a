// The heads of Attention and Rotary, which may be some of the columns of a packed projection.
#pragma once

#include "ir/builder.h"

namespace cleave {

// The `width` columns of an input that hold its heads.
Value* add_unpacked(Builder& builder, const Node& node, size_t input, int64_t width);

}  // namespace cleave
