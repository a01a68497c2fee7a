// Changes a model's interface as the user asks: shapes, types, frozen values, cuts and preprocessing.
#pragma once

#include "cleave/compile.h"
#include "ir/model.h"
#include "passes/edit_syntax.h"

namespace cleave {

// For a model as it was read, whose values still have their source names. Throws UsageError for a malformed edit, and
// Error for one that does not fit the model.
void apply_edits(Model& model, const Edits& edits);

// The constant at which an edit with a value freezes a tensor of this type.
Tensor frozen_value(const InputEdit& edit, const Type& type);

}  // namespace cleave
