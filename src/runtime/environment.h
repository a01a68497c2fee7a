// Faults of the machine or the installation. They say nothing about a model, so no verdict or decline may absorb one.
#pragma once

#include "cleave/error.h"

namespace cleave {

class EnvironmentError : public Error {
 public:
  using Error::Error;
};

// For a handler that is about to blame the model: throws if `error` is an EnvironmentError, or tells of a full disk or
// of a lack of memory.
void throw_if_environmental(const Error& error);

// Throws EnvironmentError if there is nowhere to put temporary files.
void require_temporary_folder();

}  // namespace cleave
