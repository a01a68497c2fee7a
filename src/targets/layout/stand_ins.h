// For an operator on images that a target can write only in the standard layout. While the layout rules run, a
// channels-last form stands in for it, so that a region goes on past it.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// The operators that have such a form.
const std::vector<const OpDef*>& image_operators();

// Conv(x)  =>  Transpose(channels-last Conv(Transpose(x))), and the same for the others. Its shapes must be known.
Outcome replace_by_stand_in(const Node& root, Patch& patch);

// Those forms become standard operators again. No cleanup may follow, since it would undo the regions.
Rules standard_image_rules();

}  // namespace cleave
