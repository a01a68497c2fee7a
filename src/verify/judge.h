// Decides whether a model gives a reference's answers.
#pragma once

#include <functional>
#include <map>

#include "cleave/compile.h"
#include "verify/measuring.h"

namespace cleave {

// The source, opened in ways that tell how far it moves by itself. Each is used only after a disagreement, and may be
// null.
struct SourceVariants {
  // With its weights moved by up to this share.
  std::function<RuntimeSession(double relative)> perturbed;
  // With ONNX Runtime's default options.
  Open optimised;
  // With each float16 result rounded, which ONNX Runtime leaves out between two operators that it widens.
  Open rounded;
};

// One way to run the model that is judged.
struct Way {
  // For messages: "without the kernel library".
  std::string name;
  Open open;
  // For a way with ONNX Runtime's optimiser on: the same with it off. This decides where the optimiser changes the
  // source's answers too.
  Open unoptimised;
  size_t most_trials = SIZE_MAX;
};

class Judge {
 public:
  Judge(Reference reference, const OutputNumerics& numerics, SourceVariants source);

  // Replaces the tolerance that follows from the precision, and turns off the allowance for sensitivity.
  void fix_tolerance(const std::string& output, double tolerance) { fixed_tolerances_[output] = tolerance; }
  void set_rounding_steps(double steps) { rounding_steps_ = steps; }
  void set_narrowed(const std::function<bool(const std::string& output)>& is_narrowed);
  const Reference& reference() const { return reference_; }

  // Each trial gets the worst verdict of any way. A model that fails to load or run differs.
  Verification check(const std::vector<Way>& ways);

 private:
  using Status = Verification::Status;
  using Measurements = std::vector<Measured>;

  struct Finding {
    Status status = Status::kVerified;
    // For one that is verified, a note.
    std::string reason;
    std::vector<OutputError> outputs;
    // The optimiser changes the source's answers as much.
    bool blames_optimiser = false;

    void include(const Finding& other);
  };

  Numerics numerics_at(size_t trial, size_t output) const;
  const Measurements& variant(const std::string& key, const Open& open, double perturbation = 0);
  Difference noise(double relative, size_t trial, size_t output);
  bool jumps_as_far(const Difference& difference, size_t trial, size_t output);
  Finding weigh_excess(const Difference& difference, size_t trial, size_t output, bool is_optimised);
  Finding weigh_output(const Difference& difference, size_t trial, size_t output, bool is_optimised);
  Finding weigh_trial(const Measured& measured, size_t trial, bool is_optimised);
  std::vector<Finding> run(const Way& way);
  Verification without_trials(const std::vector<Way>& ways) const;
  Verification conclude(const std::vector<Finding>& findings) const;

  Reference reference_;
  // In the order of the reference's outputs.
  std::vector<Numerics> numerics_;
  SourceVariants source_;
  double rounding_steps_ = kPlainRoundingSteps;
  std::map<std::string, double> fixed_tolerances_;
  std::map<std::string, Measurements> variants_;
};

}  // namespace cleave
