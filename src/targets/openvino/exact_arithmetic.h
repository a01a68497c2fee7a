// OpenVINO's CPU plugin holds 64-bit integers in 32 bits, divides and reduces integers as floats, and divides floats by
// multiplying with the reciprocal. This makes up for each where it could change a result.
#pragma once

#include "ir/graph.h"

namespace cleave::openvino_format {

// Throws Error where a model evidently means to compute with more than 32 bits.
void make_arithmetic_exact(Graph& graph);

}  // namespace cleave::openvino_format
