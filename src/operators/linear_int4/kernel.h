// The number format of LinearInt4's weights.
#pragma once

#include "kernels/numbers.h"

namespace cleave::kernels {

CLEAVE_NUMBER_FORMAT(kInt4, int4_kernel)

}  // namespace cleave::kernels
