// The `cpu` target: maps what our kernels run faster onto `ai.cleave` operators.
#pragma once

#include "targets/target.h"

namespace cleave {

const TargetDef& cpu_target();

}  // namespace cleave
