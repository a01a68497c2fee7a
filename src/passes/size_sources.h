// Where a size can be read at run time.
#pragma once

#include <optional>

#include "ir/graph.h"

namespace cleave {

struct SizeSource {
  Value* value;
  int64_t axis;
};

// The first input that has the size, of the outermost graph that `reader` can see.
std::optional<SizeSource> input_with_size(const Node& reader, Dim size);

// That, or else the value in which the size first appears on the way to `reader`.
std::optional<SizeSource> earliest_with_size(const Node& reader, Dim size);

}  // namespace cleave
