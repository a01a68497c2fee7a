// Changes a model's interface as the user asks: shapes, types, frozen values, cuts and preprocessing.
#pragma once

#include "cleave/compile.h"
#include "ir/model.h"

namespace cleave {

// For a model as it was read, whose values still have their source names. Throws UsageError for a malformed edit, and
// Error for one that does not fit the model.
void apply_edits(Model& model, const Edits& edits);

}  // namespace cleave
