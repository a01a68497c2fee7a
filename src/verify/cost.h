// What one run of a graph takes at given sizes, as far as its types tell.
#pragma once

#include "verify/feeds.h"

namespace cleave {

struct Cost {
  uint64_t largest_tensor_bytes = 0;
  double flops = 0;
  // The product of an input's free sizes, for the input that has the most: its pixels or tokens.
  double positions = 1;
  // False if some tensor's size does not follow from those of the inputs. That tensor is not counted, and a node that
  // gives one is taken to use its weights once for each position.
  bool is_complete = true;
};

Cost cost_of(const Graph& graph, const Sizes& sizes);

}  // namespace cleave
