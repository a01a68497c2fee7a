// Activations that older opsets spell out.
#include <cmath>
#include <numbers>

#include "ops/expr/expr.h"
#include "ops/inference.h"

namespace cleave {
namespace {

Values decompose_gelu(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  // Each form is spelled as ONNX Runtime's optimiser expects it, so that it fuses them again.
  if (node.get(attr::kApproximate) != "tanh") return {x * (apply(op::Erf, x / std::numbers::sqrt2) + 1) * 0.5};
  const Expr gate = tanh((x + power(x, 3) * 0.044715) * std::sqrt(2 / std::numbers::pi)) + 1;
  return {x * 0.5 * gate};
}

Values decompose_hard_swish(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  return {x * emit(builder, op::HardSigmoid, {x}, {{attr::kAlpha, 1.0 / 6}, {attr::kBeta, 0.5}})};
}

Values decompose_mish(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  return {x * tanh(apply(op::Softplus, x))};
}

Values decompose_swish(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(0));
  const float alpha = node.get(attr::kAlpha);
  return {x * sigmoid(alpha == 1 ? x : x * alpha)};
}

OpDef activation(std::string_view name, Values (*decompose)(const Node&, Builder&), AttributeSchema attributes = {}) {
  return {.name = name,
          .min_inputs = 1,
          .max_inputs = 1,
          .traits = kElementwise,
          .attributes = std::move(attributes),
          .infer = infer_like_input,
          .decompose = decompose};
}

}  // namespace

const OpDef op::Gelu = activation("Gelu", decompose_gelu, {{attr::kApproximate, "none"}});
const OpDef op::HardSwish = activation("HardSwish", decompose_hard_swish);
const OpDef op::Mish = activation("Mish", decompose_mish);
const OpDef op::Swish = activation("Swish", decompose_swish, {{attr::kAlpha, 1.0}});

}  // namespace cleave
