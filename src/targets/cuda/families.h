// The rules that only this target has, a family to a file. Those that it shares are in targets/contrib.
#pragma once

#include "rewrite/rule.h"

namespace cleave::cuda {

Rules image_rules();
Rules pool_padding_rules();
Rules pool_layout_rules();
Rules attention_rules();
Rules scalar_rules();

}  // namespace cleave::cuda
