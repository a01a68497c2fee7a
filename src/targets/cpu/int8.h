// `--precision int8`: calibrates, chooses each layer's precision, and quantises.
#pragma once

#include "targets/stage.h"

namespace cleave {

// For a finished float32 graph. Throws MismatchError if even 16 bits pass the limit on the error.
Stage int8_stage(const StageContext& context);

}  // namespace cleave
