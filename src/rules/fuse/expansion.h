// Arithmetic multiplied out, so that a formula is recognised however its sums and products are bracketed.
#pragma once

#include <map>

#include "rewrite/rule.h"

namespace cleave {

// The term x^first * g^second, where g is a second value: usually a curve such as Erf.
using Powers = std::pair<int, int>;
using Coefficients = std::map<Powers, double>;

struct Expansion {
  Coefficients coefficients;
  // The arithmetic that was multiplied out.
  std::vector<const Node*> nodes;

  // Whether it has just these terms, but for the rounding of its constants to `dtype`.
  bool is(const Coefficients& wanted, DType dtype) const;
};

// `value` as a polynomial in x and g, which may be null. Empty if it reads anything else but scalar constants.
std::optional<Expansion> expand(Value* value, const Value* x, const Value* g);

// The computed values that `value` is made from by a few steps of arithmetic, itself first and then the nearest.
Values arithmetic_sources(Value* value);

}  // namespace cleave
