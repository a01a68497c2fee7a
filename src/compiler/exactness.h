// Holds the kernels of a quantised model against its operators' own bodies.
//
// One layer's rounding error would move a few integers of the next, and that grows into an error as large as
// quantising's own. So each layer is compared alone, on the input that the kernels before it have made.
#pragma once

#include "quantise/calibration.h"

namespace cleave {

struct Exactness {
  int64_t layers = 0;
  // The largest relative L2 error.
  double error = 0;
  // About the first layer that passes its tolerance; empty if none does.
  std::string fault;
};

// For the layers that multiply integers and lie in no subgraph.
Exactness measure_exactness(const Model& model, const Sample& sample, const Laboratory& laboratory);

}  // namespace cleave
