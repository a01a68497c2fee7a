#include "targets/htp/qdq/roles.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

bool has_constant_parameters(const Node& node) {
  return std::all_of(node.inputs().begin() + 1, node.inputs().end(),
                     [](const Value* input) { return input == nullptr || input->constant() != nullptr; });
}

bool has_weights(const Node& node) {
  if (!is_one_of(node, {&op::Conv, &op::ConvTranspose, &op::MatMul, &op::Gemm})) return false;
  if (!has_constant_parameters(node) || node.input(0)->constant() != nullptr) return false;
  if (!node.is(op::Gemm)) return true;
  const Value* bias = node.input(2);
  const bool has_plain_bias = bias == nullptr || bias->shape() == Shape{node.output()->dim(1)};
  return has_plain_bias && !node.get(attr::kTransA);
}

bool is_norm(const Node& node) {
  if (!is_one_of(node, {&op::LayerNormalization, &op::InstanceNormalization, &op::RMSNormalization})) return false;
  return has_constant_parameters(node) && node.input(0)->constant() == nullptr;
}

bool only_moves(const Node& node) {
  if (node.is(op::Pad)) return node.input(2) == nullptr || is_filled_with(node.input(2), 0);
  // Linear interpolation stays between its neighbours, and cubic does not.
  if (node.is(op::Resize)) return node.get(attr::kMode) != "cubic";
  return node.has(kReshapes) ||
         is_one_of(node, {&op::Transpose, &op::Slice, &op::Split, &op::Gather, &op::Expand, &op::Tile, &op::Identity,
                          &op::DepthToSpace, &op::SpaceToDepth, &op::MaxPool, &op::GlobalMaxPool, &op::ReduceMax});
}

// BatchNormalization comes out wrong, PRelu does not compile, and a step such as Floor would move.
bool is_arithmetic(const Node& node) {
  if (is_one_of(node, {&op::Min, &op::Max})) return node.inputs().size() == 2;
  return is_one_of(node, {&op::Abs,       &op::Add,        &op::AveragePool, &op::Clip,
                          &op::Concat,    &op::Cos,        &op::Div,         &op::Elu,
                          &op::Exp,       &op::Gelu,       &op::HardSigmoid, &op::GlobalAveragePool,
                          &op::HardSwish, &op::LeakyRelu,  &op::Log,         &op::LpNormalization,
                          &op::Mul,       &op::LogSoftmax, &op::Neg,         &op::Pow,
                          &op::Relu,      &op::Reciprocal, &op::ReduceMean,  &op::ReduceSum,
                          &op::Sigmoid,   &op::Sin,        &op::Softmax,     &op::Sqrt,
                          &op::Sub,       &op::Tanh,       &op::Where});
}

// The value that was rounded to give this one, or else this one.
const Value* before_rounding(const Value* value) {
  const Node* dequantiser = value->produced_by(op::DequantizeLinear);
  if (dequantiser == nullptr) return value;
  const Node* quantiser = dequantiser->input(0)->produced_by(op::QuantizeLinear);
  return (quantiser != nullptr ? quantiser : dequantiser)->input(0);
}

}  // namespace

bool is_fused_wrongly(const Node& node, size_t index) {
  if (!node.is(op::Mul)) return false;
  const Value* x = before_rounding(node.input(index));
  const Value* other = before_rounding(node.input(1 - index));
  // A SiLU, unless it follows a layer.
  if (const Node* gate = other->produced_by(op::Sigmoid); gate != nullptr && before_rounding(gate->input(0)) == x)
    return x->producer() == nullptr || !x->producer()->has(kComputeBound);
  // The gain of a group normalisation.
  const Node* reshape = x->produced_by(op::Reshape);
  return reshape != nullptr && is_fixed(other) &&
         before_rounding(reshape->input(0))->produced_by(op::InstanceNormalization) != nullptr;
}

Role role_of(const Node& node) {
  const bool computes_floats = node.output()->dtype() == DType::kF32 && !node.is(op::Cast);
  if (!computes_floats || is_fixed(node.output()) || !Support().why_not(node).empty()) return Role::kUntouched;
  if (has_weights(node)) return Role::kLayer;
  if (is_norm(node)) return Role::kNorm;
  if (node.is(op::MatMul) || (node.is(op::Gemm) && node.input(2) == nullptr)) return Role::kProduct;
  if (only_moves(node)) return Role::kMove;
  return is_arithmetic(node) ? Role::kArithmetic : Role::kFloatOnly;
}

std::optional<Bounds> bounds_of(const Node& node) {
  if (node.is(op::Relu)) return Bounds{0, HUGE_VAL};
  if (!node.is(op::Clip)) return std::nullopt;
  const std::optional<double> low = node.input(1) != nullptr ? single_element(node.input(1)) : -HUGE_VAL;
  const std::optional<double> high = node.input(2) != nullptr ? single_element(node.input(2)) : HUGE_VAL;
  return low && high ? std::optional(Bounds{*low, *high}) : std::nullopt;
}

bool is_data(const Node& node, size_t index) {
  if (node.input(index) == nullptr || node.input(index)->dtype() != DType::kF32) return false;
  return index == 0 || !is_one_of(node, {&op::Resize, &op::Clip, &op::Pad});
}

}  // namespace cleave::htp
