// The one place that picks a reader for a file.
#pragma once

#include "cleave/compile.h"
#include "formats/common/read_result.h"

namespace cleave {

// The model with the user's edits made. Throws Error with the cause for anything that is not a model we can read.
ReadResult read_model(const std::string& path, const SourceOptions& options = {}, const Edits& edits = {});

// The same, with the operators that cannot be translated left in it.
ReadResult read_model_unchecked(const std::string& path, const SourceOptions& options, const Edits& edits);

// To look at: a compiled model's `ai.cleave` operators stay nodes.
ReadResult read_model_as_stored(const std::string& path, const SourceOptions& options = {});

}  // namespace cleave
