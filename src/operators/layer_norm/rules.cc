// The norms of transformer blocks run on their kernel.
#include "analysis/operands.h"
#include "operators/layer_norm/layer_norm.h"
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

}  // namespace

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
