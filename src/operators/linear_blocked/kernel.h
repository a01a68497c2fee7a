// The number formats of LinearBlocked's and LinearBlockedBytes's weights.
#pragma once

#include "kernels/numbers.h"

namespace cleave::kernels {

CLEAVE_NUMBER_FORMAT(kBlocked, blocked_kernel)
CLEAVE_NUMBER_FORMAT(kBlockedBytes, blocked_bytes_kernel)

}  // namespace cleave::kernels
