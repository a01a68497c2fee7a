// Decides whether a model gives a reference's answers.
#pragma once

#include <functional>
#include <map>

#include "cleave/compile.h"
#include "tensor/compare.h"
#include "verify/reference.h"
#include "verify/sensitivity.h"

namespace cleave {

class Judge {
 public:
  // Opens the source with its weights perturbed by the given share. It is called only after a disagreement.
  using PerturbedSource = std::function<RuntimeSession(double relative)>;
  using Open = std::function<RuntimeSession()>;

  Judge(Reference reference, Numerics numerics, PerturbedSource perturbed_source);

  // Replaces the tolerance that follows from the precision, and turns off the allowance for sensitivity.
  void set_tolerance(double tolerance) { fixed_tolerance_ = tolerance; }
  void set_rounding_steps(double steps) { numerics_.rounding_steps = steps; }
  void allow_for_16_bits() { numerics_.is_narrowed = true; }
  const Reference& reference() const { return reference_; }

  // Runs the first `most_trials` trials. Outputs are paired by name. A candidate that fails to load or run differs.
  Verification check(const Open& open, size_t most_trials = SIZE_MAX);

 private:
  // For each trial, one entry for each output.
  using Differences = std::vector<std::vector<Difference>>;

  Differences measure(const RuntimeSession& session, size_t trials, double perturbation) const;
  const Differences& noise(double steps);
  void weigh(const Difference& difference, size_t trial, size_t output, Verification& verdict);

  Reference reference_;
  Numerics numerics_;
  PerturbedSource perturbed_source_;
  std::optional<double> fixed_tolerance_;
  std::map<double, Differences> noise_;
};

}  // namespace cleave
