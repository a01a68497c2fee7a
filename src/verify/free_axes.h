// The free dimensions of a graph's inputs, as sizes.cc and feeds.cc both see them.
#pragma once

#include <string>
#include <vector>

#include "ir/graph.h"

namespace cleave {

struct FreeAxis {
  std::string name;
  bool is_batch;
};

std::vector<FreeAxis> free_axes(const Graph& graph);
std::string name_of_free_axis(Dim size, int64_t axis);

}  // namespace cleave
