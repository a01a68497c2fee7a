// A model in which some layers have two forms, so that any mix of them runs without another compile.
#pragma once

#include <optional>

#include "quantise/calibration.h"
#include "quantise/selection.h"

namespace cleave {

class Switchboard {
 public:
  struct Layer {
    const Node* node;
    Experiment::Form narrow;
    // Its place in a Choice. Layers that share their weights have the same.
    size_t index;
  };

  // Gives every layer that is left, and the second form of the switched ones, the wide format.
  using Widen = std::function<void(Experiment&)>;

  // The calibration and the laboratory must outlive it.
  Switchboard(const Model& model, const std::vector<Layer>& layers, const Widen& widen, const Calibration& calibration,
              const Laboratory& laboratory);

  // Against the float model: that of the worst output, in the worse group of the MeasuredSamples.
  double error_of(const Choice& choice) const;
  // Against the choice of no layer, on this many samples. It must be the same number in every call.
  double sensitivity_of(const Choice& choice, size_t sample_count);

 private:
  Outputs run(Sample sample, const Choice& choice) const;

  const Calibration& calibration_;
  const Laboratory& laboratory_;
  MeasuredSamples measured_;
  Experiment experiment_;
  std::optional<RuntimeSession> session_;
  // For the sensitivities.
  std::vector<std::pair<Sample, Outputs>> baseline_;
};

}  // namespace cleave
