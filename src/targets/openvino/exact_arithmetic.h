// OpenVINO's CPU plugin holds 64-bit integers in 32 bits, divides and reduces integers as floats, and divides floats by
// multiplying with the reciprocal. This makes up for each where it could change a result.
#pragma once

#include "targets/stage.h"

namespace cleave::openvino {

// They throw Error where a model evidently means to compute with more than 32 bits.
Steps exact_arithmetic_steps();

}  // namespace cleave::openvino
