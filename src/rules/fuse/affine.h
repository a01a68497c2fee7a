// x * scale + shift with constants that vary along one axis at most: Mul, Div, Add, Sub, Neg and BatchNormalization.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// One number for each channel, or one for all.
class ChannelVector {
 public:
  ChannelVector(double all) : values_{all} {}  // NOLINT(google-explicit-constructor): a number is one for all.
  explicit ChannelVector(std::vector<double> values) : values_(std::move(values)) {}

  int64_t size() const { return std::ssize(values_); }
  double operator[](int64_t channel) const { return values_[size() == 1 ? 0 : channel]; }
  bool is_all(double value) const;
  double largest_magnitude() const;
  // Zeros are left out; 1 if there is nothing else.
  double smallest_magnitude() const;
  double root_mean_square() const;
  ChannelVector map(double (*function)(double)) const;

  // The numbers, repeated if there is one for all. Throws Decline if one is not finite in this type.
  Tensor to_tensor(DType dtype, const Ints& shape) const;

  friend ChannelVector operator+(const ChannelVector& a, const ChannelVector& b);
  friend ChannelVector operator*(const ChannelVector& a, const ChannelVector& b);

 private:
  std::vector<double> values_;
};

// Beyond this root mean square, a shift that moves behind a product costs precision. Inputs are about 1 in size.
inline constexpr double kLargestShiftOfAnInput = 8;

struct Affine {
  Value* x;
  // Counted from the end of x. Empty if all channels are treated alike.
  std::optional<int64_t> axis;
  ChannelVector scale = 1;
  ChannelVector shift = 0;

  // This and then `next`, which must not vary along another axis.
  Affine then(const Affine& next) const;
};

// Empty unless the node is such a step on floats. Throws Decline if it is one that cannot be folded safely: it may
// widen x, varies along several axes, or has a constant of extreme size.
std::optional<Affine> as_affine(const Node* node);

// As a Mul and an Add, of which one that would change nothing is left out.
Value* add_scale_and_shift(Builder& builder, const Affine& affine);

}  // namespace cleave
