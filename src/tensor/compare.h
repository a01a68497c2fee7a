// The one numeric comparator: verification, `cleave compare` and the tests all measure error with it.
#pragma once

#include <string>

#include "tensor/tensor.h"

namespace cleave {

struct Difference {
  // What makes the tensors unequal at any tolerance: type, shape, an integer, or a NaN or infinity on one side only.
  std::string fault;
  // L2 distance over the expected tensor's L2 norm.
  double relative_l2 = 0;
  // Largest distance over the expected tensor's largest magnitude.
  double relative_max = 0;
  double absolute_max = 0;
  // How many elements are finite in the expected tensor. If none is, agreement shows little.
  int64_t finite_count = 0;
  // For integers of one shape: how many differ.
  int64_t unequal_count = 0;

  // The larger of the two relative errors; infinite for a fault.
  double error() const;
  bool within(double tolerance) const { return error() <= tolerance; }
  std::string describe() const;
};

Difference compare(const Tensor& expected, const Tensor& actual);

}  // namespace cleave
