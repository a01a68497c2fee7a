#include "verify/judge.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace cleave {
namespace {

using Status = Verification::Status;

// What rounding adds up to over many layers, in steps. These are tried only to see whether a jump lies that near.
// Each is tried both ways, since a value on the very edge of a jump crosses it in only one.
constexpr std::array<double, 4> kJumpSteps{16, -16, 128, -128};
// The same in 16 bits, where that many steps come to 1 and 8 times the spacing of fp16.
constexpr double kNarrowedStep = 0x1p-14;
// One perturbation is one sample of the noise, so an error up to this many times as large is still put down to it.
constexpr double kNoiseMargin = 16;
// A model that needs a wider tolerance than this is too sensitive for agreement to show anything.
constexpr double kWidestTolerance = 1e-2;

Difference compare_values(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  if (expected.size() != actual.size())
    return {.fault = format("it has {} tensors, expected {}", actual.size(), expected.size())};
  Difference worst;
  int64_t finite_count = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Difference difference = compare(expected[i], actual[i]);
    finite_count += difference.finite_count;
    if (difference.error() >= worst.error()) worst = difference;
  }
  worst.finite_count = finite_count;
  return worst;
}

bool is_explained_by(const Difference& difference, const Difference& noise) {
  if (difference.unequal_count > 0 && noise.unequal_count > 0) {
    return static_cast<double>(difference.unequal_count) <= kNoiseMargin * static_cast<double>(noise.unequal_count);
  }
  return difference.error() <= kNoiseMargin * noise.error();
}

// The worse verdict wins, and the first reason for it.
void downgrade(Verification& verdict, Status status, std::string reason) {
  if (status <= verdict.status) return;
  verdict.status = status;
  verdict.reason = std::move(reason);
}

bool has_elements(const std::vector<Tensor>& tensors) {
  return std::ranges::any_of(tensors, [](const Tensor& tensor) { return tensor.count() > 0; });
}

}  // namespace

Judge::Judge(Reference reference, Numerics numerics, PerturbedSource perturbed_source)
    : reference_(std::move(reference)),
      numerics_(std::move(numerics)),
      perturbed_source_(std::move(perturbed_source)) {}

Judge::Differences Judge::measure(const RuntimeSession& session, size_t trials, double perturbation) const {
  const std::vector<std::string>& names = session.output_names();
  Differences differences;
  for (const Trial& trial : std::span(reference_.trials).first(trials)) {
    const auto actual = session.run_values(perturbation == 0 ? trial.feed : perturbed(trial.feed, perturbation));
    std::vector<Difference>& row = differences.emplace_back();
    for (const std::string& name : reference_.output_names) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) fail("it has no output \"{}\"{}", name, suggest(name, names));
      row.push_back(compare_values(trial.expected[row.size()], actual[found - names.begin()]));
    }
  }
  return differences;
}

const Judge::Differences& Judge::noise(double steps) {
  const auto [entry, is_new] = noise_.try_emplace(steps);
  if (!is_new) return entry->second;
  const double relative = std::clamp(steps * numerics_.epsilon, -kWidestTolerance, kWidestTolerance);
  try {
    entry->second = measure(perturbed_source_(relative), reference_.trials.size(), relative);
  } catch (const Error&) {
    // Without a measurement nothing is excused.
    entry->second.assign(reference_.trials.size(), std::vector<Difference>(reference_.output_names.size()));
  }
  return entry->second;
}

void Judge::weigh(const Difference& difference, size_t trial, size_t output, Verification& verdict) {
  OutputError& error = verdict.outputs[output];
  if (numerics_.is_random[output]) {
    downgrade(verdict, Status::kInconclusive, format("the output \"{}\" is random", error.name));
    return;
  }
  error.relative_l2 = std::max(error.relative_l2, difference.relative_l2);
  error.relative_max = std::max(error.relative_max, difference.relative_max);
  if (error.fault.empty()) error.fault = difference.fault;
  if (difference.within(fixed_tolerance_.value_or(numerics_.tolerance()))) return;

  const std::string finding =
      format("output \"{}\" on {}: {}", error.name, reference_.trials[trial].description, difference.describe());
  if (!fixed_tolerance_ && is_explained_by(difference, noise(numerics_.rounding_steps)[trial][output])) {
    const double allowed = kNoiseMargin * noise(numerics_.rounding_steps)[trial][output].error();
    if (allowed <= kWidestTolerance) {
      error.tolerance = std::max(error.tolerance, allowed);
    } else {
      downgrade(verdict, Status::kInconclusive, finding + "; but the source moves as far under rounding errors");
    }
    return;
  }
  const auto jumps_as_far = [&](double steps) {
    if (numerics_.is_narrowed) steps *= kNarrowedStep / numerics_.epsilon;
    const Difference& moved = noise(steps)[trial][output];
    const bool is_a_jump = moved.error() > kNoiseMargin * std::fabs(steps) * numerics_.epsilon;
    return is_a_jump && is_explained_by(difference, moved);
  };
  if (!fixed_tolerance_ && !numerics_.discontinuity.empty() && std::ranges::any_of(kJumpSteps, jumps_as_far)) {
    downgrade(
        verdict, Status::kInconclusive,
        format("{}; but the source jumps as far under rounding errors, as {} can", finding, numerics_.discontinuity));
  } else {
    downgrade(verdict, Status::kDiffers, finding);
  }
}

Verification Judge::check(const Open& open, size_t most_trials) {
  const size_t trials = std::min(most_trials, reference_.trials.size());
  if (trials == 0) return {Status::kInconclusive, reference_.obstacle};
  Differences differences;
  try {
    differences = measure(open(), trials, 0);
  } catch (const Error& error) {
    return {Status::kDiffers, format("it does not run: {}", error.what())};
  }

  Verification verdict{.status = Status::kVerified, .runs = static_cast<int>(trials)};
  for (size_t output = 0; output < reference_.output_names.size(); ++output) {
    const std::string& name = reference_.output_names[output];
    verdict.outputs.push_back({.name = name, .tolerance = fixed_tolerance_.value_or(numerics_.tolerance())});
    bool is_all_nan = true;
    for (size_t trial = 0; trial < trials; ++trial) {
      weigh(differences[trial][output], trial, output, verdict);
      is_all_nan &=
          differences[trial][output].finite_count == 0 && has_elements(reference_.trials[trial].expected[output]);
    }
    if (is_all_nan)
      downgrade(verdict, Status::kInconclusive, format("the source gives nothing finite for \"{}\"", name));
  }
  return verdict;
}

}  // namespace cleave
