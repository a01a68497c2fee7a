// Runs a model on a reference's trials, and measures how far it is from the reference.
#pragma once

#include <functional>
#include <span>

#include "tensor/compare.h"
#include "verify/reference.h"
#include "verify/sensitivity.h"

namespace cleave {

using Open = std::function<RuntimeSession()>;

struct Measured {
  // Why the model did not load or run; empty if it did.
  std::string failure;
  // One for each of the reference's outputs. They are all 0 after a failure.
  std::vector<Difference> outputs;
};

// One result for each of the first `trials`. Outputs are paired by name. `perturbation` moves the float inputs.
// Throws only for a fault of the environment.
std::vector<Measured> measure(const Open& open, const Reference& reference, const std::vector<Numerics>& numerics,
                              size_t trials, double perturbation = 0);

}  // namespace cleave
