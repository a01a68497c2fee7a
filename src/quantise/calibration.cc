#include "quantise/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/expr/tensors.h"

namespace cleave {
namespace {

// The number of rows and of the result's elements, then each channel's mean, then each channel's variance.
Exprs figures_of(Expr operand, Expr result) {
  const Expr rows = reshape(operand, {-1, operand->dim(-1).value()});
  const Expr mean = reduce(op::ReduceMean, rows, {0}, false);
  const Expr centred = rows - mean;
  const Expr sizes = pack(rows.builder(), {rows.size(0), apply(op::Size, result)});
  return {sizes.to(DType::kF32), mean, reduce(op::ReduceMean, centred * centred, {0}, false)};
}

// Merges the samples' moments by Chan's formula, in which a large mean costs no digits.
class Moments {
 public:
  void add(const std::vector<double>& figures) {
    const double rows = figures[0];
    if (rows == 0) return;
    const size_t channels = figures.size() / 2 - 1;
    mean_.resize(channels);
    squares_.resize(channels);
    const double share = rows / (rows_ + rows);
    for (size_t channel = 0; channel < channels; ++channel) {
      const double step = figures[2 + channel] - mean_[channel];
      mean_[channel] += step * share;
      squares_[channel] += rows * figures[2 + channels + channel] + step * step * rows_ * share;
    }
    rows_ += rows;
    output_elements_ += figures[1];
    ++samples_;
  }

  // A layer after a pool sees one row for each sample, and a few rows may miss how far a channel can move. So each
  // variance counts some more rows, which have the variance of the median channel.
  LayerProfile profile() const {
    constexpr double kPriorRows = 8;
    if (samples_ == 0) return {};
    LayerProfile profile{.input = {.mean = mean_}, .output_elements = output_elements_ / samples_};
    std::vector<double> sorted = squares_;
    std::erase_if(sorted, [](double squares) { return !std::isfinite(squares); });
    std::ranges::sort(sorted);
    const double prior = sorted.empty() ? 0 : kPriorRows * sorted[sorted.size() / 2] / rows_;
    for (const double squares : squares_)
      profile.input.deviation.push_back(std::sqrt((squares + prior) / (rows_ + kPriorRows)));
    return profile;
  }

 private:
  std::vector<double> mean_;
  // Of the distances from the mean.
  std::vector<double> squares_;
  double rows_ = 0;
  double output_elements_ = 0;
  double samples_ = 0;
};

}  // namespace

void Laboratory::announce(std::string_view activity, size_t done, size_t total) const {
  if (progress) progress(activity, static_cast<double>(done) / static_cast<double>(total));
}

Calibration::Calibration(const Model& model, const std::vector<const Node*>& layers, const OperandOf& operand_of,
                         const Laboratory& laboratory)
    : folder_(laboratory.folder) {
  const Samples& samples = laboratory.samples;
  laboratory.announce("calibrating", 0, samples.count);
  Experiment experiment(model, laboratory.folder);
  for (const Node* layer : layers) {
    Node& copy = experiment.copy_of(*layer);
    experiment.observe(copy, [&](Builder& builder) {
      return figures_of({builder, operand_of(builder, copy)}, {builder, copy.output()});
    });
  }
  const RuntimeSession session =
      experiment.open({.optimise = false, .kernels = true, .shares_outputs = true, .threads = laboratory.threads});

  const MeasuredSamples measured(samples.count);
  const size_t output_count = model.graph().outputs().size();
  std::vector<Moments> moments(layers.size());
  for (size_t sample = 0; sample < samples.count; ++sample) {
    laboratory.announce("calibrating", sample, samples.count);
    Outputs outputs = run_sample(session, samples.read(sample));
    const bool is_held_out = std::ranges::count(measured.held_out, sample) > 0;
    for (size_t i = 0; i < layers.size() && !is_held_out; ++i)
      moments[i].add(outputs.at(output_count + i).at(0).to_doubles());
    outputs.resize(output_count);
    if (is_held_out || std::ranges::count(measured.calibrating, sample) > 0) keep_expected(sample, std::move(outputs));
  }
  for (size_t i = 0; i < layers.size(); ++i) profiles_.emplace(layers[i], moments[i].profile());
}

// In a mapped file, since a language model's logits take tens of megabytes for each sample.
void Calibration::keep_expected(size_t sample, Outputs outputs) {
  const std::string path = folder_.file(format("expected.{}", sample));
  FileWriter writer(path);
  for (const std::vector<Tensor>& tensors : outputs) {
    for (const Tensor& tensor : tensors) writer.write(tensor.bytes().text());
  }
  writer.finish();
  const Bytes file = map_file(path);
  size_t offset = 0;
  for (std::vector<Tensor>& tensors : outputs) {
    for (Tensor& tensor : tensors) {
      if (tensor.dtype() == DType::kString) continue;
      tensor = Tensor(tensor.dtype(), tensor.shape(), file.slice(offset, tensor.byte_size()));
      offset += tensor.byte_size();
    }
  }
  expected_.emplace(sample, std::move(outputs));
}

const LayerProfile* Calibration::profile_of(const Node& layer) const {
  const auto found = profiles_.find(&layer);
  return found != profiles_.end() ? &found->second : nullptr;
}

}  // namespace cleave
