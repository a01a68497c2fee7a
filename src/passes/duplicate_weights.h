// Large constants with equal bytes. A model holds small ones once from the start.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// The rule remembers the weights that it has seen, so make it anew for each model.
Rules duplicate_weight_rules();

}  // namespace cleave
