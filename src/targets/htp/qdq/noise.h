// Finds, on the CPU, which layers' weights and which nodes' rounded tensors cost the outputs the most.
#pragma once

#include <map>

#include "quantise/switchboard.h"
#include "targets/htp/qdq/writer.h"

namespace cleave::htp {

// How far the outputs move when some nodes of the float graph alone have another form. It remembers its answers.
class Sensitivities {
 public:
  // The places of a Choice are those of `layers`. All arguments must outlive it.
  Sensitivities(const Model& model, std::vector<Switchboard::Layer> layers, const Calibration& calibration,
                const Laboratory& laboratory);

  double of(const Choice& choice);
  // How many runs of this model a ranking may take.
  size_t affordable_runs() const { return runs_; }

 private:
  std::function<std::unique_ptr<Switchboard>()> open_;
  // It is opened on first use, since a model that is accurate enough needs none.
  std::unique_ptr<Switchboard> switchboard_;
  std::map<Choice, double> known_;
  size_t runs_;
  size_t samples_;
};

// With its 8-bit weights as floats, and nothing else rounded.
Experiment::Form with_narrow_weights(const Weights& weights);

// With its operands and its result rounded to fp16.
Value* add_half_form(Builder& builder, const Node& node);

struct NoisyPlace {
  size_t place;
  // The square of its sensitivity.
  double noise;
};

// Halves the noisiest run of `count` places again and again, and returns the single places that have `least_noise`,
// the worst first. A run that the budget leaves whole counts for each of its places.
std::vector<NoisyPlace> find_noisy_places(size_t count, const std::function<double(const Choice&)>& sensitivity_of,
                                          double least_noise, size_t most_runs);

// Of its convolutions and products.
double flops_of(const Node& node);

}  // namespace cleave::htp
