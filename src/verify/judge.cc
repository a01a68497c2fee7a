#include "verify/judge.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "runtime/environment.h"

namespace cleave {
namespace {

// What rounding adds up to over many layers, in steps. These are tried only to see whether a jump lies that near.
// Each is tried both ways, since a value on the very edge of a jump crosses it in only one.
constexpr std::array<double, 4> kJumpSteps{16, -16, 128, -128};
// The same in 16 bits, where that many steps come to 1 and 8 times the spacing of fp16.
constexpr double kNarrowedStep = 0x1p-14;
// One perturbation is one sample of the noise, so an error up to this many times as large is still put down to it.
constexpr double kNoiseMargin = 16;
// A model that needs a wider tolerance than this is too sensitive for agreement to show anything.
constexpr double kWidestTolerance = 1e-2;

bool is_explained_by(const Difference& difference, const Difference& noise) {
  if (difference.unequal_count > 0 && noise.unequal_count > 0) {
    return static_cast<double>(difference.unequal_count) <= kNoiseMargin * static_cast<double>(noise.unequal_count);
  }
  return difference.error() <= kNoiseMargin * noise.error();
}

bool has_elements(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.count() > 0; });
}

void include_errors(std::vector<OutputError>& errors, const std::vector<OutputError>& others) {
  errors.resize(std::max(errors.size(), others.size()));
  for (size_t i = 0; i < others.size(); ++i) {
    errors[i] = {others[i].name, std::max(errors[i].relative_l2, others[i].relative_l2),
                 std::max(errors[i].relative_max, others[i].relative_max),
                 std::max(errors[i].tolerance, others[i].tolerance),
                 errors[i].fault.empty() ? others[i].fault : errors[i].fault};
  }
}

}  // namespace

// The worse verdict wins, and the first reason for it.
void Judge::Finding::include(const Finding& other) {
  if (other.status > status || (other.status == status && reason.empty())) reason = other.reason;
  status = std::max(status, other.status);
  blames_optimiser |= other.blames_optimiser;
  include_errors(outputs, other.outputs);
}

Judge::Judge(Reference reference, const OutputNumerics& numerics, SourceVariants source)
    : reference_(std::move(reference)), source_(std::move(source)) {
  for (const std::string& name : reference_.output_names) numerics_.push_back(numerics.at(name));
}

void Judge::set_narrowed(const std::function<bool(const std::string&)>& is_narrowed) {
  for (size_t i = 0; i < numerics_.size(); ++i) numerics_[i].is_narrowed = is_narrowed(reference_.output_names[i]);
}

// State that is fed back brings its own rounding along.
Numerics Judge::numerics_at(size_t trial, size_t output) const {
  Numerics numerics = numerics_[output];
  for (const auto& [input, state] : reference_.trials[trial].feedback) numerics.include(numerics_[state]);
  return numerics;
}

const Judge::Measurements& Judge::variant(const std::string& key, const Open& open, double perturbation) {
  if (!variants_.contains(key))
    variants_.emplace(key, measure(open, reference_, numerics_, reference_.trials.size(), perturbation));
  return variants_.at(key);
}

// Where the perturbed source does not run this is 0, so that nothing is excused.
Difference Judge::noise(double relative, size_t trial, size_t output) {
  if (!source_.perturbed || relative == 0) return {};
  relative = std::clamp(relative, -kWidestTolerance, kWidestTolerance);
  const Open open = [&] { return source_.perturbed(relative); };
  return variant(format("perturbed by {}", relative), open, relative)[trial].outputs[output];
}

bool Judge::jumps_as_far(const Difference& difference, size_t trial, size_t output) {
  const Numerics numerics = numerics_at(trial, output);
  const double step = numerics.is_narrowed ? kNarrowedStep : numerics.epsilon;
  return std::ranges::any_of(kJumpSteps, [&](double steps) {
    const Difference moved = noise(steps * step, trial, output);
    const bool is_a_jump = moved.error() > kNoiseMargin * std::fabs(steps) * step;
    return is_a_jump && is_explained_by(difference, moved);
  });
}

// For a difference beyond the tolerance: whether the source moves as far by itself.
Judge::Finding Judge::weigh_excess(const Difference& difference, size_t trial, size_t output, bool is_optimised) {
  const std::string& name = reference_.output_names[output];
  const std::string what =
      format("output \"{}\" on {}: {}", name, reference_.trials[trial].description, difference.describe());
  if (fixed_tolerances_.contains(name)) return {Status::kDiffers, what};

  const Numerics numerics = numerics_at(trial, output);
  const Difference rounding = noise(rounding_steps_ * numerics.epsilon, trial, output);
  const double allowed = kNoiseMargin * rounding.error();
  if (is_explained_by(difference, rounding) && allowed <= kWidestTolerance)
    return {.outputs = {{.tolerance = allowed}}};
  const auto moves_as_far = [&](const std::string& key, const Open& open) {
    return open && is_explained_by(difference, variant(key, open)[trial].outputs[output]);
  };
  if (is_optimised && moves_as_far("optimised", source_.optimised)) return {.blames_optimiser = true};
  if (is_explained_by(difference, rounding))
    return {Status::kInconclusive, what + "; but the source moves as far under rounding errors"};
  if (numerics.epsilon >= epsilon_of(DType::kF16) && moves_as_far("rounded", source_.rounded))
    return {Status::kInconclusive, what + "; but the source moves as far if each float16 result is rounded"};
  if (numerics.discontinuity != nullptr && jumps_as_far(difference, trial, output)) {
    return {Status::kInconclusive, format("{}; but the source jumps as far under rounding errors, as {} can", what,
                                          numerics.discontinuity->describe())};
  }
  return {Status::kDiffers, what};
}

Judge::Finding Judge::weigh_output(const Difference& difference, size_t trial, size_t output, bool is_optimised) {
  const std::string& name = reference_.output_names[output];
  const Numerics numerics = numerics_at(trial, output);
  const double tolerance = fixed_tolerances_.contains(name) ? fixed_tolerances_.at(name) : numerics.tolerance();
  const bool agrees = difference.within(tolerance);
  // Given inputs that turn the noise off, a random output is like any other. But a disagreement may still be chance.
  if (numerics.is_random && (!agrees || reference_.trials[trial].varying.contains(output)))
    return {
        Status::kInconclusive, format("the output \"{}\" is random", name), {{.name = name, .tolerance = tolerance}}};

  Finding finding{.outputs = {{name, difference.relative_l2, difference.relative_max, tolerance, difference.fault}}};
  if (!agrees) {
    const Finding excess = weigh_excess(difference, trial, output, is_optimised);
    finding.include(excess);
    finding.outputs.front().name = name;
  } else if (difference.finite_count == 0 && has_elements(reference_.trials[trial].expected[output])) {
    finding.include({Status::kInconclusive, format("the source gives nothing finite for \"{}\"", name)});
  }
  return finding;
}

Judge::Finding Judge::weigh_trial(const Measured& measured, size_t trial, bool is_optimised) {
  if (!measured.failure.empty()) {
    if (reference_.trials[trial].may_be_refused)
      return {Status::kInconclusive, "the result refuses integers that do not fit 32 bits"};
    const bool fails_too =
        is_optimised && source_.optimised && !variant("optimised", source_.optimised)[trial].failure.empty();
    if (fails_too) return {.blames_optimiser = true};
    return {Status::kDiffers,
            format("it does not run on {}: {}", reference_.trials[trial].description, measured.failure)};
  }
  Finding finding;
  for (size_t output = 0; output < measured.outputs.size(); ++output) {
    Finding part = weigh_output(measured.outputs[output], trial, output, is_optimised);
    finding.outputs.push_back(part.outputs.front());
    part.outputs.clear();
    finding.include(part);
  }
  return finding;
}

std::vector<Judge::Finding> Judge::run(const Way& way) {
  const size_t trials = std::min(way.most_trials, reference_.trials.size());
  const Measurements measured = measure(way.open, reference_, numerics_, trials);
  Measurements unoptimised;
  std::vector<Finding> findings;
  for (size_t trial = 0; trial < trials; ++trial) {
    Finding finding = weigh_trial(measured[trial], trial, way.unoptimised != nullptr);
    if (finding.blames_optimiser && finding.status != Status::kDiffers) {
      if (unoptimised.empty()) unoptimised = measure(way.unoptimised, reference_, numerics_, trials);
      finding = weigh_trial(unoptimised[trial], trial, false);
      finding.include({.reason = "ONNX Runtime's optimiser changes the answers of the source and the result alike, so "
                                 "they were compared with it off."});
    } else if (finding.status == Status::kDiffers && !way.name.empty()) {
      finding.reason = format("{}, {}", way.name, finding.reason);
    }
    // After a tie, the two models go on from different states.
    const bool follows_a_doubt =
        !reference_.trials[trial].feedback.empty() && findings.back().status != Status::kVerified;
    if (follows_a_doubt && finding.status != Status::kVerified) {
      finding.status = findings.back().status;
      finding.reason = findings.back().reason;
    }
    findings.push_back(std::move(finding));
  }
  return findings;
}

// Nothing can be compared, but what loads as a source must load as a result.
Verification Judge::without_trials(const std::vector<Way>& ways) const {
  for (const Way& way : ways) {
    try {
      (way.unoptimised ? way.unoptimised : way.open)();
    } catch (const Error& error) {
      throw_if_environmental(error);
      if (reference_.source_loads) return {Status::kDiffers, format("it does not load: {}", error.what())};
    }
  }
  return {Status::kInconclusive, reference_.obstacle};
}

// One disagreement refutes. Otherwise the given data decides, or else any set of inputs that showed something.
Verification Judge::conclude(const std::vector<Finding>& findings) const {
  const auto first_that_is = [&](Status status) { return std::ranges::find(findings, status, &Finding::status); };
  auto deciding = first_that_is(Status::kDiffers);
  if (deciding == findings.end() && !reference_.trials.front().is_given) deciding = first_that_is(Status::kVerified);
  if (deciding == findings.end()) deciding = findings.begin();

  Verification verdict{deciding->status, deciding->reason, static_cast<int>(findings.size())};
  for (size_t i = 0; i < findings.size(); ++i) {
    const Trial& trial = reference_.trials[i];
    verdict.input_sets.push_back({trial.description, trial.is_given, findings[i].status, findings[i].reason});
    if (verdict.status == Status::kVerified && findings[i].status != Status::kVerified) continue;
    include_errors(verdict.outputs, findings[i].outputs);
    if (verdict.reason.empty()) verdict.reason = findings[i].reason;
  }
  return verdict;
}

Verification Judge::check(const std::vector<Way>& ways) {
  if (reference_.trials.empty()) return without_trials(ways);
  std::vector<Finding> findings(reference_.trials.size());
  size_t trials_run = 0;
  for (const Way& way : ways) {
    const std::vector<Finding> found = run(way);
    for (size_t trial = 0; trial < found.size(); ++trial) findings[trial].include(found[trial]);
    trials_run = std::max(trials_run, found.size());
    if (std::ranges::count(found, Status::kDiffers, &Finding::status) > 0) break;
  }
  findings.resize(trials_run);
  return conclude(findings);
}

}  // namespace cleave
