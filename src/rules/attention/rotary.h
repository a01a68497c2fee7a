// What the lowerings of Rotary ask of its tables.
#pragma once

#include "ir/node.h"

namespace cleave {

// Whether the two halves of its last axis are proved equal, as those of Cos(Concat(angles, angles)) are.
bool has_equal_halves(Value* table);

}  // namespace cleave
