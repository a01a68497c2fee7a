// The norms of transformer blocks run on their kernel.
#include "analysis/operands.h"
#include "operators/layer_norm/layer_norm.h"
#include "ops/stored/definition.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

// LayerNormalization or RMSNormalization over the last axis  =>  ai.cleave.LayerNorm
Outcome lower_layer_norm(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (x->dtype() != DType::kF32 || root.output()->dtype() != DType::kF32)
    return decline("it computes in {}, not f32", x->dtype());
  if (root.get(attr::kAxis) != x->rank() - 1) return decline("it normalises more than the last axis");
  if (!root.uses_only_first_output()) return decline("its statistics are used");
  for (const Value* vector : {root.input(1), root.input(2)}) {
    if (vector != nullptr && vector->shape() != Shape{x->dim(-1)})
      return decline("{} is not one entry for each column", vector->type());
  }
  const Attributes attributes{{attr::kEpsilon, root.get(attr::kEpsilon)},
                              {abi::layer_norm::kCentre, root.is(op::LayerNormalization)}};
  return patch.replace(root, patch.add(op::LayerNorm, root.inputs(), attributes));
}

// ai.cleave.LayerNorm(a + b)  =>  ai.cleave.LayerNorm(a, residual b), which also gives the sum if others read it
Outcome fold_residual_into_layer_norm(const Node& root, Patch& patch) {
  const Node* sum = root.input(0)->produced_by(op::Add);
  if (sum == nullptr || root.input(abi::layer_norm::kResidual) != nullptr || &sum->graph() != &root.graph())
    return no_match();
  if (!have_same_shape(sum->input(0), sum->input(1))) return decline("the sum may broadcast");
  const bool gives_sum = !sum->output()->has_one_use();
  const Node& norm = patch.add_node({op::LayerNorm,
                                     {sum->input(0), root.input(1), root.input(2), sum->input(1)},
                                     root.attributes().with({{abi::layer_norm::kOutputSum, gives_sum}}),
                                     gives_sum ? 2U : 1U});
  if (gives_sum) patch.replace(sum->output(), norm.output(1));
  return patch.replace(root, norm.output());
}

// Whether it is one row of columns for each entry of the batch of `x`, or for all of them, and so smaller than `x`.
bool is_row_for_each_sequence(const Value* operand, const Value* x) {
  if (!x->has_shape() || x->rank() < 3 || !operand->has_shape()) return false;
  if (operand->rank() != 1 && operand->rank() != x->rank()) return false;
  const Shape& shape = operand->shape();
  const Dim rows = product(std::span(shape).first(shape.size() - 1));
  return shape.back() == x->dim(-1) && (rows == 1 || (shape[0] == x->dim(0) && rows == shape[0]));
}

// ai.cleave.LayerNorm(x, gain) * scale + shift  =>  ai.cleave.LayerNorm(x, gain * scale, shift), one operator at a time
Outcome fuse_modulation(const Node& root, Patch& patch) {
  for (const size_t side : {0, 1}) {
    const Node* norm = root.input(side)->produced_by(op::LayerNorm);
    Value* row = root.input(1 - side);
    if (norm == nullptr || root.input(side) != norm->output() || !is_row_for_each_sequence(row, norm->output()))
      continue;
    if (norm->output_count() > 1) return decline("the norm also gives its sum");
    const abi::Port& port = root.is(op::Mul) ? abi::layer_norm::kGain : abi::layer_norm::kBias;
    if (root.is(op::Mul) && norm->input(abi::layer_norm::kBias) != nullptr) return decline("the norm has a bias");
    patch.consume(*norm);
    Value* own = norm->input(port);
    const bool is_neutral = own == nullptr || is_filled_with(own, root.is(op::Mul) ? 1 : 0);
    const Values inputs = inputs_with(norm->inputs(), port, is_neutral ? row : patch.add(root.op(), {own, row}));
    return patch.replace(root, patch.add(op::LayerNorm, inputs, norm->attributes()));
  }
  return no_match();
}

}  // namespace

Rules modulation_rules() {
  return {{"fuse-modulation",
           "a scale and a shift for each sequence, as diffusion transformers have, join the norm before them",
           {&op::Mul, &op::Add},
           fuse_modulation,
           RuleKind::kFusion}};
}

Rules layer_norm_kernel_rules() {
  return {{"lower-layer-norm",
           "LayerNorm and RMS norm run on their kernel",
           {&op::LayerNormalization, &op::RMSNormalization},
           lower_layer_norm,
           RuleKind::kLowering}};
}

Rules residual_norm_rules() {
  return {{"fold-residual-into-layer-norm",
           "a sum that no product took in joins the norm after it",
           {&op::LayerNorm},
           fold_residual_into_layer_norm}};
}

}  // namespace cleave
