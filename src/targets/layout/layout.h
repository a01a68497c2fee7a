// Channels-last regions, which the targets with such operators share.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

Rules layout_rules();

// Whether a channels-last operator lies a short way up, behind operators that have no layout of their own.
bool comes_from_image_kernel(const Value* value);

// If the value is a Transpose that only undoes the layout of a channels-last operator, what it reads. Otherwise null.
Value* channels_last_source(const Value* value);

}  // namespace cleave
