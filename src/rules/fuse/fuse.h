// Rules that recognise an operator in its spelled-out form. They read canonical graphs. Each file holds one family.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// All families, in the order in which they are tried.
Rules fusion_rules();

Rules activation_rules();
Rules norm_rules();
Rules group_norm_rules();

}  // namespace cleave
