// `--precision int8` and `int4`: calibrates, chooses each layer's precision, and quantises.
#pragma once

#include "targets/stage.h"

namespace cleave {

// For a finished float32 graph. `bits` is 8 or 4. They throw MismatchError if the error passes its limit even with
// every layer wider.
Steps quantising_steps(const StageContext& context, int bits);

}  // namespace cleave
