// The `htp` target: standard operators, in the forms that Qualcomm's NPU computes correctly.
#pragma once

#include "targets/target.h"

namespace cleave {

const TargetDef& htp_target();

}  // namespace cleave
