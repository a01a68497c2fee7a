// Channels-last regions, which the targets with such operators share.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

Rules layout_rules();

// If the value is a Transpose that only undoes the layout of a channels-last operator, what it reads. Otherwise null.
Value* channels_last_source(const Value* value);

}  // namespace cleave
