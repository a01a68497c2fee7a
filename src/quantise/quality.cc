#include "quantise/quality.h"

#include <algorithm>
#include <cmath>

#include "tensor/compare.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

// An output that should be all zeros, and is not, is wholly wrong.
double ratio(double distance, double scale) { return scale > 0 ? distance / scale : distance > 0 ? 1 : 0; }

bool holds_quantities(DType dtype) { return is_float(dtype) || (is_integer(dtype) && bit_width(dtype) <= 16); }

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

void PooledError::add(const Tensor& expected, const Tensor& actual) {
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
  has_labels_ |= other.has_labels_;
}

double PooledError::relative_l2() const { return relative_to({}); }

double PooledError::relative_max() const {
  return has_labels_ ? relative_l2() : ratio(largest_distance_, largest_magnitude_);
}

double PooledError::relative_to(const PooledError& typical) const {
  const double usual_norm = typical.tensors_ > 0 ? typical.squared_norm_ * tensors_ / typical.tensors_ : 0;
  const double share = ratio(squared_distance_, std::max(squared_norm_, usual_norm));
  return has_labels_ ? share : std::sqrt(share);
}

void OutputErrors::add(const Outputs& expected, const Outputs& actual) {
  const Tensor missing = Tensor::filled(DType::kF32, {0, 0}, 0);
  outputs.resize(expected.size());
  for (size_t output = 0; output < expected.size(); ++output) {
    const std::vector<Tensor>& found = actual.at(output);
    const bool is_as_long = found.size() == expected[output].size();
    for (size_t i = 0; i < expected[output].size(); ++i)
      outputs[output].add(expected[output][i], is_as_long ? found[i] : missing);
  }
}

void OutputErrors::add(const OutputErrors& other) {
  outputs.resize(std::max(outputs.size(), other.outputs.size()));
  for (size_t output = 0; output < other.outputs.size(); ++output) outputs[output].add(other.outputs[output]);
}

double OutputErrors::worst() const {
  double worst = 0;
  for (const PooledError& output : outputs) worst = std::max(worst, output.relative_l2());
  return worst;
}

}  // namespace cleave
