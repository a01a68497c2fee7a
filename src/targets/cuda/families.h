// The rules that only this target has, a family to a file. Those that it shares are in targets/contrib.
#pragma once

#include "rewrite/rule.h"

namespace cleave::cuda {

Rules image_rules();
Rules pool_rules();
Rules attention_rules();

}  // namespace cleave::cuda
