// Tells the faults of the machine or the installation from those of a model.
#pragma once

#include "base/error.h"

namespace cleave {

// For a handler that is about to blame the model: throws if `error` is an EnvironmentError, or tells of a full disk or
// of a lack of memory.
void throw_if_environmental(const Error& error);

// Throws EnvironmentError if there is nowhere to put temporary files.
void require_temporary_folder();

}  // namespace cleave
