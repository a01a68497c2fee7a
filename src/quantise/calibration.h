// One pass of a float model over the samples. Its memory does not grow with their number.
#pragma once

#include <map>

#include "cleave/progress.h"
#include "quantise/experiment.h"
#include "quantise/quality.h"
#include "quantise/samples.h"

namespace cleave {

// What the measurements for a lower precision work with.
struct Laboratory {
  Samples samples;
  // For large temporary files.
  std::string folder;
  int threads = 0;
  Progress progress;
  Measures measures;

  void announce(std::string_view activity, size_t done, size_t total) const;
};

// For each input channel of a layer. Both are empty if nothing is known.
struct ChannelStatistics {
  std::vector<double> mean;
  std::vector<double> deviation;
};

struct LayerProfile {
  ChannelStatistics input;
  // In an average sample. It is 0 if no sample gave the layer any work.
  double output_elements = 0;
  double input_rows = 0;
  // If they were asked for: some thousands of the rows that it multiplied, as matrices in mapped files.
  std::vector<Tensor> rows;
};

class Calibration {
 public:
  // Gives what the layer multiplies, with the channels last.
  using OperandOf = std::function<Value*(Builder& builder, const Node& layer)>;

  // The layers lie in no subgraph.
  Calibration(const Model& model, const std::vector<const Node*>& layers, const OperandOf& operand_of, bool keeps_rows,
              const Laboratory& laboratory);

  // Null for other nodes.
  const LayerProfile* profile_of(const Node& layer) const;
  // What the model gives for one of the MeasuredSamples.
  const Outputs& expected(size_t sample) const { return expected_.at(sample); }

 private:
  std::unordered_map<const Node*, LayerProfile> profiles_;
  std::map<size_t, Outputs> expected_;
};

}  // namespace cleave
