// Rules that bring a graph to its one plain spelling. Each file here holds one family.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// All families, in the order in which they are tried.
Rules canonical_rules();

Rules no_op_rules();
Rules duplicate_rules();
Rules arithmetic_rules();
Rules reshape_rules();
Rules transpose_rules();
Rules cast_rules();
Rules clip_rules();
Rules slice_rules();
Rules concat_rules();
Rules control_rules();

// Not among canonical_rules(): they leave as many nodes as they find, and may leave more Reshapes.
Rules eager_transpose_rules();

}  // namespace cleave
