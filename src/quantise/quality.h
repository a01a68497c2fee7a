// The error that --max-error limits: for each output, a distance over several samples taken together.
#pragma once

#include "runtime/session.h"

namespace cleave {

enum class Measure : uint8_t {
  kRelativeL2,
  // For logits: the mean KL divergence of the predictions along the last axis.
  kDivergence,
  // For a cache, whose error shows in the predictions.
  kNone,
};
// By output. Those past its end have kRelativeL2.
using Measures = std::vector<Measure>;

// Floats, and integers of up to 16 bits, are quantities. Other elements are labels, for which the error is the share
// that differ. A tensor of another shape, or with a NaN or an infinity of its own, counts as wholly wrong.
class PooledError {
 public:
  void add(const Tensor& expected, const Tensor& actual, Measure measure = Measure::kRelativeL2);
  void add(const PooledError& other);

  // By the measure that its tensors were added with.
  double error() const { return relative_to({}); }
  // 0 unless that is kDivergence.
  double divergence() const { return predictions_ > 0 ? divergences_ / predictions_ : 0; }
  double relative_l2() const;
  // The largest distance over the largest magnitude.
  double relative_max() const;
  // The error of these tensors, against the size of those in `typical` if that is larger. Alone, one small output says
  // little.
  double relative_to(const PooledError& typical) const;

 private:
  template <class T>
  void add_quantities(const Tensor& expected, const Tensor& actual);
  void add_labels(const Tensor& expected, const Tensor& actual);
  void add_predictions(const Tensor& expected, const Tensor& actual);
  double share_of(double squared_norm) const;

  double squared_distance_ = 0;
  double squared_norm_ = 0;
  double largest_distance_ = 0;
  double largest_magnitude_ = 0;
  double tensors_ = 0;
  double divergences_ = 0;
  double predictions_ = 0;
  bool has_labels_ = false;
};

struct OutputErrors {
  // `actual` may have more outputs, which are passed over.
  void add(const Outputs& expected, const Outputs& actual, const Measures& measures);
  void add(const OutputErrors& other);
  double worst() const;

  std::vector<PooledError> outputs;
};

}  // namespace cleave
