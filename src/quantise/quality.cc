#include "quantise/quality.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "tensor/compare.h"
#include "tensor/elements.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// An output that should be all zeros, and is not, is wholly wrong.
double ratio(double distance, double scale) { return scale > 0 ? distance / scale : distance > 0 ? 1 : 0; }

bool holds_quantities(DType dtype) { return is_float(dtype) || (is_integer(dtype) && bit_width(dtype) <= 16); }

// What a prediction counts as if it cannot be compared, or rules out a token that the source allows.
constexpr double kWhollyDivergent = 100;

// The KL divergence of softmax(got) from softmax(want).
double divergence_of(const std::vector<float>& want, const std::vector<float>& got) {
  // Tokens that are this much less likely than the best add nothing, and most of a vocabulary is.
  constexpr float kNegligible = -24;
  const float largest_wanted = std::ranges::max(want);
  const float largest_got = std::ranges::max(got);
  double wanted_total = 0;
  double got_total = 0;
  double weighted_gap = 0;
  for (size_t i = 0; i < want.size(); ++i) {
    const float a = want[i] - largest_wanted;
    const float b = got[i] - largest_got;
    if (a < kNegligible && b < kNegligible) continue;
    const double weight = std::exp(a);
    wanted_total += weight;
    got_total += std::exp(b);
    if (weight > 0) weighted_gap += weight * (a - b);
  }
  // The source predicts nothing here.
  if (std::isnan(wanted_total)) return 0;
  const double divergence = weighted_gap / wanted_total + std::log(got_total / wanted_total);
  return std::isfinite(divergence) ? std::max(divergence, 0.0) : kWhollyDivergent;
}

}  // namespace

template <class T>
void PooledError::add_quantities(const Tensor& expected, const Tensor& actual) {
  const Bytes wanted = expected.bytes();
  const Bytes found = actual.bytes();
  bool is_comparable = actual.dtype() == expected.dtype() && actual.shape() == expected.shape();
  double distance = 0;
  double norm = 0;
  double largest_distance = 0;
  double largest = 0;
  for (int64_t i = 0; i < expected.count(); ++i) {
    const auto want = static_cast<double>(load_element<T>(wanted.data(), i));
    const double got = is_comparable ? static_cast<double>(load_element<T>(found.data(), i)) : want;
    const double gap = std::abs(got - want);
    if (std::isfinite(gap)) {
      distance += gap * gap;
      norm += want * want;
      largest_distance = std::max(largest_distance, gap);
      largest = std::max(largest, std::abs(want));
    } else if (want != got && !(std::isnan(want) && std::isnan(got))) {
      is_comparable = false;
    }
  }
  squared_distance_ += is_comparable ? distance : std::max({distance, norm, 1.0});
  squared_norm_ += norm;
  largest_distance_ = std::max(largest_distance_, is_comparable ? largest_distance : largest);
  largest_magnitude_ = std::max(largest_magnitude_, largest);
}

void PooledError::add_labels(const Tensor& expected, const Tensor& actual) {
  const Difference difference = compare(expected, actual);
  const bool is_counted = difference.fault.empty() || difference.unequal_count > 0;
  squared_distance_ += static_cast<double>(is_counted ? difference.unequal_count : expected.count() + 1);
  squared_norm_ += static_cast<double>(expected.count());
  has_labels_ = true;
}

void PooledError::add_predictions(const Tensor& expected, const Tensor& actual) {
  if (expected.count() == 0) return;
  const int64_t tokens = expected.shape().back();
  const int64_t rows = expected.count() / tokens;
  predictions_ += static_cast<double>(rows);
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    divergences_ += kWhollyDivergent * static_cast<double>(rows);
    return;
  }
  const Bytes wanted = converted(expected, DType::kF32).bytes();
  const Bytes found = converted(actual, DType::kF32).bytes();
  std::vector<float> want(tokens);
  std::vector<float> got(tokens);
  const size_t row_bytes = tokens * sizeof(float);
  for (int64_t row = 0; row < rows; ++row) {
    std::memcpy(want.data(), wanted.data() + row * row_bytes, row_bytes);
    std::memcpy(got.data(), found.data() + row * row_bytes, row_bytes);
    divergences_ += divergence_of(want, got);
  }
}

void PooledError::add(const Tensor& expected, const Tensor& actual, Measure measure) {
  if (measure == Measure::kNone) return;
  if (measure == Measure::kDivergence) return add_predictions(expected, actual);
  ++tensors_;
  if (!holds_quantities(expected.dtype())) return add_labels(expected, actual);
  visit_numeric(expected.dtype(), [&]<class T>(T /*zero*/) { add_quantities<T>(expected, actual); });
}

void PooledError::add(const PooledError& other) {
  squared_distance_ += other.squared_distance_;
  squared_norm_ += other.squared_norm_;
  largest_distance_ = std::max(largest_distance_, other.largest_distance_);
  largest_magnitude_ = std::max(largest_magnitude_, other.largest_magnitude_);
  tensors_ += other.tensors_;
  divergences_ += other.divergences_;
  predictions_ += other.predictions_;
  has_labels_ |= other.has_labels_;
}

double PooledError::share_of(double squared_norm) const {
  const double share = ratio(squared_distance_, squared_norm);
  return has_labels_ ? share : std::sqrt(share);
}

double PooledError::relative_l2() const { return share_of(squared_norm_); }

double PooledError::relative_max() const {
  return has_labels_ ? relative_l2() : ratio(largest_distance_, largest_magnitude_);
}

double PooledError::relative_to(const PooledError& typical) const {
  if (predictions_ > 0) return divergence();
  const double usual_norm = typical.tensors_ > 0 ? typical.squared_norm_ * tensors_ / typical.tensors_ : 0;
  return share_of(std::max(squared_norm_, usual_norm));
}

void OutputErrors::add(const Outputs& expected, const Outputs& actual, const Measures& measures) {
  const Tensor missing = Tensor::filled(DType::kF32, {0, 0}, 0);
  outputs.resize(expected.size());
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::vector<Tensor>& found = actual.at(output);
    const bool is_as_long = found.size() == expected[output].size();
    const Measure measure = output < measures.size() ? measures[output] : Measure::kRelativeL2;
    for (size_t i = 0; i < expected[output].size(); ++i)
      outputs[output].add(expected[output][i], is_as_long ? found[i] : missing, measure);
  }
}

void OutputErrors::add(const OutputErrors& other) {
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (size_t output = 0; output < other.outputs.size(); ++output) outputs[output].add(other.outputs[output]);
}

double OutputErrors::worst() const {
  double worst = 0;
  for (const PooledError& output : outputs) worst = std::max(worst, output.error());
  return worst;
}

}  // namespace cleave
