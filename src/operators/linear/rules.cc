// Products with a constant matrix become Linear.
#include <algorithm>

#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "operators/layer_norm/layer_norm.h"
#include "operators/linear/linear.h"
#include "ops/stored/definition.h"
#include "ops/stored/epilogue.h"
#include "rewrite/rule.h"
#include "rules/fuse/fuse.h"
#include "targets/cpu/packing.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

std::string why_not_linear(const Value& operand) {
  const Tensor& matrix = *operand.constant();
  if (matrix.dtype() != DType::kF32) return format("there is no kernel for {}", matrix.dtype());
  if (matrix.rank() != 2 || matrix.count() == 0) return format("{} is not a matrix with elements", operand.type());
  return "";
}

Value* add_linear(Patch& patch, Value* x, const Tensor& matrix, bool is_transposed) {
  Value* weights = patch.constant(packed_matrix(matrix, is_transposed));
  return patch.add(op::Linear, {x, weights}, {{abi::kChannels, matrix.shape()[is_transposed ? 0 : 1]}});
}

// MatMul(x, constant)  =>  Linear(x, packed)
Outcome lower_matmul(const Node& root, Patch& patch) {
  // The Transpose of a constant is not folded while others read that, as with a head that is tied to the embeddings.
  const Node* transpose = root.input(1)->produced_by(op::Transpose);
  const bool is_transposed = transpose != nullptr && transpose->get_or(attr::kPerm, {}) == Ints{1, 0};
  const Value& operand = *(is_transposed ? transpose->input(0) : root.input(1));
  const Tensor* matrix = operand.constant();
  if (matrix == nullptr) return no_match();
  if (const std::string reason = why_not_linear(operand); !reason.empty()) return decline("{}", reason);
  return patch.replace(root, add_linear(patch, root.input(0), *matrix, is_transposed));
}

// Gemm(x, constant, c)  =>  Linear(x, packed) + c, and other rules take in the sum
Outcome lower_gemm(const Node& root, Patch& patch) {
  const Tensor* matrix = root.input(1)->constant();
  if (matrix == nullptr) return no_match();
  if (const std::string reason = why_not_linear(*root.input(1)); !reason.empty()) return decline("{}", reason);
  const Attributes& attributes = root.attributes();
  if (attributes.get(attr::kTransA)) return decline("the input is transposed");
  Value* addend = root.input(2);
  if (attributes.get(attr::kAlpha) != 1 || (addend != nullptr && attributes.get(attr::kBeta) != 1)) {
    return decline("alpha and beta must be 1");
  }
  Value* result = add_linear(patch, root.input(0), *matrix, attributes.get(attr::kTransB));
  return patch.replace(root, addend != nullptr ? patch.add(op::Add, {result, addend}) : result);
}

// Some columns of a Linear.
struct Projection {
  const Node* linear;
  int64_t begin;
  int64_t end;
};

// Consumes the Linear, and the Split or Slice of it if there is one.
std::optional<Projection> match_projection(Patch& patch, const Value* value) {
  const Node* producer = value->producer();
  if (producer == nullptr) return std::nullopt;
  patch.consume(*producer);
  if (producer->is(op::Linear)) return Projection{producer, 0, producer->get(abi::kChannels)};
  const auto piece = value->has_shape() ? piece_of(value, value->rank() - 1) : std::nullopt;
  const Node* linear = piece ? piece->whole->produced_by(op::Linear) : nullptr;
  if (linear == nullptr) return std::nullopt;
  const auto begin = piece->begin.constant();
  const auto end = piece->end.constant();
  if (!begin || !end || begin == end) return std::nullopt;
  patch.consume(*linear);
  return Projection{linear, *begin, *end};
}

bool has_only_constant_weights_and_bias(const Node& linear) {
  const auto is_constant = [](const Value* input) { return input != nullptr && input->constant() != nullptr; };
  return linear.inputs().size() <= abi::epilogue::kResidual &&
         std::ranges::all_of(std::span(linear.inputs()).subspan(1), is_constant);
}

// The weights and the bias, which may be null.
std::pair<Value*, Value*> add_parameters(Patch& patch, const Projection& projection) {
  const auto& [linear, begin, end] = projection;
  Value* weights = linear->input(abi::kWeights.values);
  Value* bias = linear->input(abi::epilogue::kBias);
  if (end - begin == linear->get(abi::kChannels)) return {weights, bias};
  return {patch.constant(packed_columns(*weights->constant(), begin, end)),
          bias != nullptr ? patch.constant(sliced(*bias->constant(), 0, begin, end)) : nullptr};
}

// The activation that ends a gate, on its own or inside a Linear.
std::optional<abi::Operation> activation_ending(const Value* gate) {
  const Node* last = gate->producer();
  if (last == nullptr) return std::nullopt;
  if (!last->is(op::Linear)) return as_activation(*last);
  return has_activation(*last) && !has_program(*last) ? std::optional(activation_of(*last)) : std::nullopt;
}

// (x @ A + a) * activation(x @ B + b)  =>  Linear(x, A, a, gate = B, b), where A and B may be halves of one matrix
Outcome fuse_gate(const Node& root, Patch& patch) {
  const size_t side = activation_ending(root.input(0)) ? 0 : 1;
  const auto activation = activation_ending(root.input(side));
  if (!activation) return no_match();
  const Node& last = *root.input(side)->producer();
  patch.consume(last);
  const bool is_inside = last.is(op::Linear);
  const auto gate = match_projection(patch, is_inside ? last.output() : last.input(0));
  const auto value = match_projection(patch, root.input(1 - side));
  if (!gate || !value) return no_match();

  if (gate->linear->input(0) != value->linear->input(0)) return decline("the two products have different inputs");
  const int64_t width = value->end - value->begin;
  if (gate->end - gate->begin != width) return decline("the two products have different widths");
  if (has_activation(*value->linear) || (!is_inside && has_activation(*gate->linear)) ||
      !has_only_constant_weights_and_bias(*value->linear) || !has_only_constant_weights_and_bias(*gate->linear)) {
    return decline("a product has more than a bias after it");
  }
  const auto [weights, bias] = add_parameters(patch, *value);
  const auto [gate_weights, gate_bias] = add_parameters(patch, *gate);
  const Values inputs{value->linear->input(0), weights, bias, nullptr, gate_weights, gate_bias};
  return patch.replace(
      root, patch.add(op::Linear, inputs, activation_attributes(*activation).with({{abi::kChannels, width}})));
}

// Linear(LayerNorm(x))  =>  Linear(x, norm)
Outcome fuse_input_norm(const Node& root, Patch& patch) {
  const Node* norm = root.input(abi::kInput)->produced_by(op::LayerNorm);
  if (norm == nullptr || root.input(abi::linear::kNormGain) != nullptr) return no_match();
  if (norm->input(abi::layer_norm::kResidual) != nullptr) return decline("the norm adds a residual first");
  if (is_modulated(*norm)) return decline("the norm is modulated");
  patch.consume(*norm);
  Values inputs = inputs_with(root.inputs(), abi::kInput, norm->input(abi::kInput));
  inputs = inputs_with(inputs, abi::linear::kNormGain, norm->input(abi::layer_norm::kGain));
  inputs = inputs_with(inputs, abi::linear::kNormBias, norm->input(abi::layer_norm::kBias));
  const Attributes attributes{{abi::linear::kNormEpsilon, norm->get(abi::layer_norm::kEpsilon)},
                              {abi::linear::kNormCentre, norm->get(abi::layer_norm::kCentre)}};
  return patch.replace(root, patch.add(root.op(), inputs, root.attributes().with(attributes)));
}

// Linear(Flatten(Transpose(x)), w)  =>  Linear(Flatten(x), w with its rows reordered)
Outcome fold_transpose_into_linear(const Node& root, Patch& patch) {
  constexpr int64_t kAxisOfK = 1;
  constexpr int64_t kMostWeights = 1 << 20;
  const Tensor* weights = root.input(abi::kWeights.values)->constant();
  if (weights == nullptr || root.input(abi::kGate.values) != nullptr || root.input(abi::linear::kNormGain) != nullptr)
    return no_match();
  // Beside more weights, the Transpose is not felt.
  return weights->count() > kMostWeights ? no_match() : fold_transpose_into_weights(root, patch, kAxisOfK);
}

}  // namespace

Rules flattened_image_rules() {
  return {{"fold-transpose-into-linear",
           "a small Linear reads a flattened image with its channels last",
           {&op::Linear},
           fold_transpose_into_linear,
           RuleKind::kFusion}};
}

Rules linear_norm_rules() {
  std::vector<const OpDef*> linears = StoredOperators::all();
  std::erase_if(linears, [](const OpDef* op) { return !op->has(kLinearLayer); });
  return {{"fuse-input-norm", "in a decoder, where each call counts, a norm joins the one Linear that reads it",
           linears, fuse_input_norm, RuleKind::kFusion}};
}

Rules linear_kernel_rules() {
  return {
      {"lower-matmul",
       "a MatMul by a constant runs on packed weights",
       {&op::MatMul},
       lower_matmul,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"lower-gemm",
       "a Gemm by a constant runs on packed weights",
       {&op::Gemm},
       lower_gemm,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"fuse-gate",
       "a product and the activated product that gates it are one Linear",
       {&op::Mul},
       fuse_gate,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
  };
}

}  // namespace cleave
