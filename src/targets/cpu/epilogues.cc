// What follows one of our operators joins it, in the order in which the kernels work: bias, residual, activation.
#include <algorithm>

#include "analysis/operands.h"
#include "operators/group_norm/group_norm.h"
#include "operators/resampling/resampling.h"
#include "targets/cpu/families.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Null unless the value comes from an operator with a bias and a residual.
const Node* product_before(const Value* value) {
  const Node* node = value->producer();
  return node != nullptr && node->has(kHasEpilogue) ? node : nullptr;
}

// A float32 constant that varies only along the last axis of `result` and does not widen it, as a vector.
std::optional<Tensor> as_bias(const Value* operand, const Value* result) {
  const Tensor* tensor = operand->constant();
  if (tensor == nullptr || !result->has_shape() || tensor->rank() > result->rank()) return std::nullopt;
  const auto channels = result->dim(-1).constant();
  if (!channels) return std::nullopt;
  if (tensor->count() != 1 && (tensor->count() != *channels || tensor->shape().back() != *channels))
    return std::nullopt;
  return broadcast_to(tensor->reshaped({tensor->count()}), {*channels});
}

// Product(x, w, b) + constant by channel  =>  Product(x, w, b + constant)
Outcome fuse_bias(const Node& root, Patch& patch) {
  const size_t side = root.input(0)->constant() != nullptr ? 1 : 0;
  const Node* product = product_before(root.input(side));
  if (product == nullptr) return no_match();
  auto bias = as_bias(root.input(1 - side), product->output());
  if (!bias) return no_match();
  if (has_activation(*product) || is_gated(*product)) return decline("the bias is added before the activation");
  if (const Value* own = product->input(abi::epilogue::kBias)) {
    if (own->constant() == nullptr) return decline("the bias that is there is not constant");
    bias = added(*own->constant(), *bias);
  }
  patch.consume(*product);
  return patch.replace(
      root,
      patch.add_like(*product, inputs_with(product->inputs(), abi::epilogue::kBias, patch.constant(*bias))).output());
}

std::string why_no_residual(const Node& product, const Value* residual) {
  if (!product.output()->has_one_use()) return format("the result of {} is used outside the sum", product.describe());
  if (product.input(abi::epilogue::kResidual) != nullptr) return "it has a residual already";
  if (has_activation(product) && !is_gated(product)) return "the residual is added before the activation";
  if (have_same_shape(product.output(), residual)) return "";
  return format("{} is not known to be {}", residual->type(), product.output()->type());
}

// Product(x) + y  =>  Product(x, residual = y)
Outcome fuse_residual(const Node& root, Patch& patch) {
  Outcome outcome = no_match();
  for (const size_t side : {1, 0}) {
    const Node* product = product_before(root.input(side));
    if (product == nullptr) continue;
    Value* residual = root.input(1 - side);
    if (const std::string reason = why_no_residual(*product, residual); !reason.empty()) {
      outcome = decline("{}", reason);
      continue;
    }
    patch.consume(*product);
    return patch.replace(
        root, patch.add_like(*product, inputs_with(product->inputs(), abi::epilogue::kResidual, residual)).output());
  }
  return outcome;
}

// activation(Operator(x))  =>  Operator<activation>(x), also with a reshape between them
Outcome fuse_activation(const Node& root, Patch& patch) {
  const Node* reshape = root.input(0)->producer();
  if (reshape != nullptr && !reshape->has(kReshapes)) reshape = nullptr;
  const Value* result = reshape != nullptr ? reshape->input(0) : root.input(0);
  const Node* before = result->produced_by(op::GroupNorm);
  if (before == nullptr) before = product_before(result);
  if (before == nullptr) return no_match();
  const auto activation = as_activation(root);
  if (!activation) return decline("its parameters are not constant");
  if (has_activation(*before) || is_gated(*before)) return decline("it has an activation already");
  patch.consume(*before);
  Value* fused =
      patch.add(before->op(), before->inputs(), before->attributes().with(activation_attributes(*activation)));
  if (reshape != nullptr) fused = patch.add_like(*reshape, inputs_with(reshape->inputs(), 0, fused)).output();
  return patch.replace(root, fused);
}

// A window of nothing but padding would give minus infinity, which a clamp would have raised.
bool always_meets_a_pixel(const Node& pool) {
  const Ints& window = pool.get(attr::kKernelShape);
  const Ints pads = pool.get_or(attr::kPads, {});
  for (size_t side = 0; side < pads.size(); ++side) {
    if (pads[side] >= window[side % window.size()]) return false;
  }
  return all_equal_to(pool.get_or(attr::kDilations, {}), 1);
}

// clamp(MaxPool(Operator(x)))  =>  MaxPool(Operator<clamp>(x))
Outcome clamp_before_pool(const Node& root, Patch& patch) {
  const Node* pool = root.input(0)->produced_by(op::Pool);
  const Node* before = pool != nullptr ? product_before(pool->input(0)) : nullptr;
  if (before == nullptr || pool->get(abi::pool::kMode) != "max") return no_match();
  const auto clamp = as_activation(root);
  if (!clamp) return decline("its parameters are not constant");
  if (has_activation(*before) || is_gated(*before)) return decline("it has an activation already");
  if (!always_meets_a_pixel(*pool)) return decline("a window of the pool may hold only padding");
  patch.consume(*pool);
  patch.consume(*before);
  Value* clamped = patch.add(before->op(), before->inputs(), before->attributes().with(activation_attributes(*clamp)));
  return patch.replace(root, patch.add_like(*pool, {clamped}).output());
}

}  // namespace

Rules epilogue_rules() {
  return {
      {"fuse-bias",
       "a constant for each channel joins the kernel before it",
       {&op::Add},
       fuse_bias,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
      {"fuse-residual",
       "a sum with a value of the same shape joins the kernel before it",
       {&op::Add},
       fuse_residual,
       RuleKind::kFusion},
      {"fuse-activation", "an activation joins the kernel before it", function_operators(/*only_activations=*/true),
       fuse_activation, RuleKind::kFusion},
      {"clamp-before-pool",
       "a Relu or a Clip after a maximum pool joins the kernel before that",
       {&op::Relu, &op::Clip},
       clamp_before_pool,
       RuleKind::kFusion},
  };
}

}  // namespace cleave
