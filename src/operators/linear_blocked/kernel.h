// The number format of LinearBlocked's weights.
#pragma once

#include "kernels/numbers.h"

namespace cleave::kernels {

CLEAVE_NUMBER_FORMAT(kBlocked, blocked_kernel)

}  // namespace cleave::kernels
