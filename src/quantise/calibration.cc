#include "quantise/calibration.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/expr/tensors.h"
#include "quantise/spill.h"

namespace cleave {
namespace {

// The rows of each layer that are kept, of all samples together and of one.
constexpr int64_t kMostKeptRows = 16384;
constexpr int64_t kMostRowsOfASample = 1024;

// The number of rows and of the result's elements, then each channel's mean, then each channel's variance, and then up
// to `kept_rows` rows.
Exprs figures_of(Expr operand, Expr result, int64_t kept_rows) {
  const Expr rows = reshape(operand, {-1, operand->dim(-1).value()});
  const Expr mean = reduce(op::ReduceMean, rows, {0}, false);
  const Expr centred = rows - mean;
  const Expr sizes = pack(rows.builder(), {rows.size(0), apply(op::Size, result)});
  Exprs figures{sizes.to(DType::kF32), mean, reduce(op::ReduceMean, centred * centred, {0}, false)};
  if (kept_rows > 0) figures.push_back(reshape(slice(rows, 0, 0, INT64_MAX, rows.size(0) / (kept_rows + 1) + 1), {-1}));
  return figures;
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
    LayerProfile profile{
        .input = {.mean = mean_}, .output_elements = output_elements_ / samples_, .input_rows = rows_ / samples_};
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

// What one layer's figures add up to.
struct Observation {
  // Returns the rows that it has kept of them, or null.
  Tensor* add(const Tensor& figures) {
    const Bytes bytes = figures.bytes();
    const int64_t count = 2 + 2 * channels;
    moments.add(Tensor(DType::kF32, {count}, bytes.slice(0, count * sizeof(float))).to_doubles());
    const int64_t new_rows = (figures.count() - count) / channels;
    if (new_rows == 0 || row_count >= kMostKeptRows) return nullptr;
    row_count += new_rows;
    return &rows.emplace_back(DType::kF32, Ints{new_rows, channels},
                              bytes.slice(count * sizeof(float), new_rows * channels * sizeof(float)));
  }

  int64_t channels = 0;
  Moments moments;
  std::vector<Tensor> rows;
  int64_t row_count = 0;
};

}  // namespace

void Laboratory::announce(std::string_view activity, size_t done, size_t total) const {
  if (progress) progress(activity, static_cast<double>(done) / static_cast<double>(total));
}

Calibration::Calibration(const Model& model, const std::vector<const Node*>& layers, const OperandOf& operand_of,
                         bool keeps_rows, const Laboratory& laboratory) {
  const Samples& samples = laboratory.samples;
  laboratory.announce("calibrating", 0, samples.count);
  const int64_t kept_rows =
      keeps_rows ? std::clamp<int64_t>(kMostKeptRows / static_cast<int64_t>(samples.count), 16, kMostRowsOfASample) : 0;
  Experiment experiment(model, laboratory.folder);
  std::vector<Observation> observations;
  for (const Node* layer : layers) {
    Node& copy = experiment.copy_of(*layer);
    experiment.observe(copy, [&](Builder& builder) {
      const Expr operand(builder, operand_of(builder, copy));
      observations.push_back({.channels = operand->dim(-1).value()});
      return figures_of(operand, {builder, copy.output()}, kept_rows);
    });
  }
  const RuntimeSession session =
      experiment.open({.optimise = false, .kernels = true, .shares_outputs = true, .threads = laboratory.threads});

  const MeasuredSamples measured(samples.count);
  const size_t output_count = model.graph().outputs().size();
  for (size_t sample = 0; sample < samples.count; ++sample) {
    laboratory.announce("calibrating", sample, samples.count);
    Outputs outputs = run_sample(session, samples.read(sample));
    const bool is_held_out = std::ranges::count(measured.held_out, sample) > 0;
    // A language model's logits take tens of megabytes for each sample, and so do its rows.
    std::vector<Tensor*> kept;
    for (size_t i = 0; i < layers.size() && !is_held_out; ++i) {
      if (Tensor* rows = observations[i].add(outputs.at(output_count + i).at(0))) kept.push_back(rows);
    }
    outputs.resize(output_count);
    if (is_held_out || std::ranges::count(measured.calibrating, sample) > 0) {
      for (std::vector<Tensor>& tensors : expected_[sample] = std::move(outputs)) {
        for (Tensor& tensor : tensors) kept.push_back(&tensor);
      }
    }
    if (!kept.empty()) spill(kept, laboratory.folder);
  }
  for (size_t i = 0; i < layers.size(); ++i) {
    LayerProfile& profile = profiles_[layers[i]] = observations[i].moments.profile();
    profile.rows = std::move(observations[i].rows);
  }
}

const LayerProfile* Calibration::profile_of(const Node& layer) const {
  const auto found = profiles_.find(&layer);
  return found != profiles_.end() ? &found->second : nullptr;
}

}  // namespace cleave
