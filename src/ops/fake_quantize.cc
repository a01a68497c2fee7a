#include "ops/fake_quantize.h"

#include "ops/expr/expr.h"
#include "ops/inference.h"

namespace cleave {
namespace {

// The steps are TensorFlow's, so that a value next to a boundary falls on the same side.
Values decompose(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  const Expr low(builder, node.input(1));
  const Expr high(builder, node.input(2));
  const Expr output_low(builder, node.input(3));
  const Expr output_high(builder, node.input(4));
  const int64_t intervals = node.get(attr::kLevels) - 1;
  const Expr position = (minimum(maximum(x, low), high) - low) * (intervals / (high - low));
  const Expr level = floor(position + 0.5);
  return {level * ((output_high - output_low) / intervals) + output_low};
}

}  // namespace

const OpDef op::FakeQuantize{.name = "FakeQuantize",
                             .domain = kNeutralDomain,
                             .min_inputs = 5,
                             .max_inputs = 5,
                             .traits = kElementwise | kDiscontinuous,
                             .attributes = {required(attr::kLevels)},
                             .infer = infer_like_input,
                             .decompose = decompose};

}  // namespace cleave
