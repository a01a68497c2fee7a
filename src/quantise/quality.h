// The error that --max-error limits: for each output, its relative L2 distance over several samples taken together.
#pragma once

#include "runtime/session.h"

namespace cleave {

// Floats, and integers of up to 16 bits, are quantities. Other elements are labels, for which the error is the share
// that differ. A tensor of another shape, or with a NaN or an infinity of its own, counts as wholly wrong.
class PooledError {
 public:
  void add(const Tensor& expected, const Tensor& actual);
  void add(const PooledError& other);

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

  double squared_distance_ = 0;
  double squared_norm_ = 0;
  double largest_distance_ = 0;
  double largest_magnitude_ = 0;
  double tensors_ = 0;
  bool has_labels_ = false;
};

struct OutputErrors {
  // `actual` may have more outputs, which are passed over.
  void add(const Outputs& expected, const Outputs& actual);
  void add(const OutputErrors& other);
  double worst() const;

  std::vector<PooledError> outputs;
};

}  // namespace cleave
