// What rounding alone can do to a model's outputs.
#pragma once

#include <vector>

#include "ir/model.h"
#include "runtime/session.h"

namespace cleave {

struct Numerics {
  // The spacing of the least precise float type that the graph computes in.
  double epsilon = 0;
  // How far one layer of the result may round from the source's, in steps of `epsilon`. A reordered sum takes two.
  double rounding_steps = 2;
  // An operator that turns a rounding error into a jump, such as TopK; empty if there is none.
  std::string discontinuity;
  // For each output, whether it depends on a random operator.
  std::vector<bool> is_random;

  // Whether the result computes in 16 bits where the source has more.
  bool is_narrowed = false;

  // The relative error that is always put down to rounding.
  double tolerance() const;
};

// What Winograd's transforms take, in the kernel library.
inline constexpr double kKernelRoundingSteps = 8;

Numerics numerics_of(const Graph& graph);

// Moves each element of the weights, or of the float inputs, by up to `relative` of itself. Tables of whole numbers and
// short constants stay as they are, since they may be sizes or exponents.
void perturb_weights(Model& model, double relative);
Feed perturbed(const Feed& feed, double relative);

}  // namespace cleave
