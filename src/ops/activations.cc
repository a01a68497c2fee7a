// Activations that older opsets spell out.
#include <cmath>
#include <numbers>

#include "ops/inference.h"

namespace cleave {
namespace {

Values decompose_gelu(const Node& node, Builder& builder) {
  Value* x = node.input(0);
  const auto number = [&](double value) { return builder.scalar(x->dtype(), value); };
  // Each form is spelled as ONNX Runtime's optimiser expects it, so that it fuses them again.
  if (node.get(attr::kApproximate) == "tanh") {
    Value* cubic = builder.add(op::Mul, {builder.add(op::Pow, {x, number(3)}), number(0.044715)});
    Value* argument = builder.add(op::Mul, {builder.add(op::Add, {x, cubic}), number(std::sqrt(2 / std::numbers::pi))});
    Value* gate = builder.add(op::Add, {builder.add(op::Tanh, {argument}), number(1)});
    return {builder.add(op::Mul, {builder.add(op::Mul, {x, number(0.5)}), gate})};
  }
  Value* curve = builder.add(op::Erf, {builder.add(op::Div, {x, number(std::numbers::sqrt2)})});
  Value* gated = builder.add(op::Mul, {x, builder.add(op::Add, {curve, number(1)})});
  return {builder.add(op::Mul, {gated, number(0.5)})};
}

Values decompose_hard_swish(const Node& node, Builder& builder) {
  Value* gate = builder.add(op::HardSigmoid, {node.input(0)}, {{attr::kAlpha, 1.0 / 6}, {attr::kBeta, 0.5}});
  return {builder.add(op::Mul, {node.input(0), gate})};
}

Values decompose_mish(const Node& node, Builder& builder) {
  Value* gate = builder.add(op::Tanh, {builder.add(op::Softplus, {node.input(0)})});
  return {builder.add(op::Mul, {node.input(0), gate})};
}

Values decompose_swish(const Node& node, Builder& builder) {
  Value* x = node.input(0);
  const float alpha = node.get(attr::kAlpha);
  Value* scaled = alpha == 1 ? x : builder.add(op::Mul, {x, builder.scalar(x->dtype(), alpha)});
  return {builder.add(op::Mul, {x, builder.add(op::Sigmoid, {scaled})})};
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
