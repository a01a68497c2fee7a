// `--precision int8` and `int4`: calibrates, chooses each layer's precision, and quantises.
#pragma once

#include "targets/stage.h"

namespace cleave {

// For a finished float32 graph. Each throws MismatchError if the error passes its limit even with every layer wider.
Stage int8_stage(const StageContext& context);
Stage int4_stage(const StageContext& context);

}  // namespace cleave
