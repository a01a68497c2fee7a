#include "operators/linear/definition.h"

#include "operators/layer_norm/layer_norm.h"
#include "operators/linear/linear.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/int8.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

Values decompose_linear(const Node& node, Builder& builder) {
  const Expr x = linear_operand(node, builder);
  const auto product_with = [&](const abi::FloatWeights& ports) -> Expr {
    if (node.input(ports.values) == nullptr) return nullptr;
    const Expr matrix = apply(op::Flatten, transpose({builder, node.input(ports.values)}, {1, 0, 2}));
    return matmul(x, without_padding(matrix, 1, node.get(abi::kChannels)));
  };
  const Expr sum = product_with(abi::kWeights);
  return {finish_linear(node, sum, product_with(abi::kGate))};
}

Values decompose_linear_int16(const Node& node, Builder& builder) {
  const Values inputs = with_float_weights(builder, node, {abi::int16::kWeights, abi::int16::kGate});
  return {builder.add(op::Linear, inputs, node.attributes())};
}

Values decompose_linear_int8(const Node& node, Builder& builder) {
  const QuantisedRows rows = quantise_rows(node, linear_operand(node, builder));
  const auto product_with = [&](const abi::Int8Weights& ports) -> Expr {
    return node.input(ports.values) != nullptr ? multiply_quantised(node, rows, ports) : nullptr;
  };
  const Expr sum = product_with(abi::int8::kWeights);
  return {finish_linear(node, sum, product_with(abi::int8::kGate))};
}

const StoredOperators kRegistered{&op::Linear, &op::LinearInt16, &op::LinearInt8};

}  // namespace

Types infer_linear(const Node& node) {
  std::optional<Shape> shape = node.input(0)->type().shape;
  if (shape && shape->empty()) fail("the input is a scalar");
  if (shape) shape->back() = node.get(abi::kChannels);
  return with_shape(node, shape);
}

Dim linear_flops(const Node& node) {
  const int64_t products = node.input(abi::kGate.values) != nullptr ? 2 : 1;
  return 2 * products * product(node.output()->shape()) * node.input(0)->dim(-1);
}

Expr linear_operand(const Node& node, Builder& builder) {
  const Expr x(builder, node.input(abi::kInput));
  if (node.input(abi::linear::kNormGain) == nullptr) return x;
  return emit(builder, op::LayerNorm, {x, node.input(abi::linear::kNormGain), node.input(abi::linear::kNormBias)},
              {{abi::layer_norm::kEpsilon, node.get(abi::linear::kNormEpsilon)},
               {abi::layer_norm::kCentre, node.get(abi::linear::kNormCentre)}});
}

Expr finish_linear(const Node& node, Expr sum, Expr gate) {
  if (gate == nullptr) return apply_epilogue(node, sum);
  const Expr value = plus_input(sum, node, abi::epilogue::kBias);
  const Expr gated = value * apply_operation(activation_of(node), plus_input(gate, node, abi::kGateBias));
  return plus_input(gated, node, abi::epilogue::kResidual);
}

const OpDef op::Linear = linear_operator<abi::kLinear>(decompose_linear);
const OpDef op::LinearInt16 = linear_operator<abi::kLinearInt16>(decompose_linear_int16);
const OpDef op::LinearInt8 = linear_operator<abi::kLinearInt8>(decompose_linear_int8);

}  // namespace cleave
