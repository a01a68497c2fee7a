#include "quantise/switchboard.h"

#include <algorithm>

#include "ops/expr/tensors.h"
#include "quantise/quality.h"

namespace cleave {
namespace {

constexpr const char* kSwitches = "cleave.switches";

}  // namespace

Switchboard::Switchboard(const Model& model, const std::vector<Layer>& layers, const Widen& widen,
                         const Calibration& calibration, const Laboratory& laboratory)
    : calibration_(calibration),
      laboratory_(laboratory),
      measured_(laboratory.samples.count),
      experiment_(model, laboratory.folder) {
  if (laboratory.progress) laboratory.progress("preparing both forms of each layer", -1);
  Value* switches = experiment_.model().graph().add_input({kSwitches}, Type::with_rank(DType::kBool, 1));
  for (const auto& [node, narrow, index] : layers) {
    GraphBuilder builder(experiment_.copy_of(*node));
    experiment_.make_switchable(*node, gather({builder, switches}, 0, index), narrow);
  }
  widen(experiment_);
  session_.emplace(experiment_.open({.kernels = true, .shares_outputs = true, .threads = laboratory.threads}));
}

Outputs Switchboard::run(Sample sample, const Choice& choice) const {
  sample.feed.emplace(kSwitches,
                      Tensor::of_ints(DType::kBool, {std::ssize(choice)}, Ints(choice.begin(), choice.end())));
  return run_sample(session_.value(), sample);
}

double Switchboard::error_of(const Choice& choice) const {
  const std::string activity = format("measuring the error with {} narrow layers", std::ranges::count(choice, true));
  size_t done = 0;
  double worst = 0;
  for (const std::vector<size_t>* group : {&measured_.held_out, &measured_.calibrating}) {
    OutputErrors errors;
    for (const size_t sample : *group) {
      laboratory_.announce(activity, done++, measured_.held_out.size() + measured_.calibrating.size());
      errors.add(calibration_.expected(sample), run(laboratory_.samples.read(sample), choice), laboratory_.measures);
    }
    worst = std::max(worst, errors.worst());
  }
  return worst;
}

double Switchboard::sensitivity_of(const Choice& choice, size_t sample_count) {
  laboratory_.announce("ranking the layers", std::find(choice.begin(), choice.end(), true) - choice.begin(),
                       choice.size());
  if (baseline_.empty()) {
    for (const size_t place : evenly_spread(measured_.calibrating.size(), sample_count)) {
      const Sample sample = laboratory_.samples.read(measured_.calibrating[place]);
      baseline_.emplace_back(sample, run(sample, Choice(choice.size())));
    }
  }
  OutputErrors errors;
  for (const auto& [sample, expected] : baseline_) errors.add(expected, run(sample, choice), laboratory_.measures);
  return errors.worst();
}

}  // namespace cleave
