// The sums, norms and gates between a transformer's products.
#include "analysis/pieces.h"
#include "targets/cuda/families.h"

namespace cleave::cuda {
namespace {

// (first half of x + bias) * Gelu(second half)  =>  BiasSplitGelu(x, bias)
Outcome use_bias_split_gelu(const Node& root, Patch& patch) {
  m::Any first, second;
  m::Op gelu{op::Gelu};
  if (!patch.match(root, m::Mul(first, gelu(second)))) return no_match();
  const int64_t last_axis = root.output()->rank() - 1;
  const auto value = piece_of(first, last_axis);
  const auto gate = piece_of(second, last_axis);
  if (!value || !gate || value->whole != gate->whole) return no_match();
  Value* whole = value->whole;
  require_kernel_type(whole);
  if (value->begin != 0 || !value->is_followed_by(*gate) || gate->end != whole->dim(-1) || gate->end != 2 * value->end)
    return decline("the Gelu must take the second half");
  if (gelu->get(attr::kApproximate) != "none") return decline("the kernel has only the exact Gelu");
  const int64_t width = whole->dim(-1).constant().value_or(0);
  if (!whole->has_rank(3) || !contains(Ints{2560, 5120, 6144, 10240, 12288}, width))
    return decline("{} is not rank 3 with a width of 2560, 5120, 6144, 10240 or 12288", whole->type());

  patch.consume(*first->producer());
  patch.consume(*second->producer());
  m::Any x;
  m::Constant bias;
  Values inputs{whole, patch.constant(Tensor::filled(whole->dtype(), {width}, 0))};
  if (Patch::match_shared(whole, m::Add(x, bias)) && have_same_shape(x, whole) && bias->shape() == Shape{width}) {
    patch.consume(*whole->producer());
    inputs = {x, bias};
  }
  return patch.replace(root, add_contrib(patch, "BiasSplitGelu", inputs, {}, {root.output()->type()}).output());
}

struct SkipSum {
  BiasedValue main;
  Value* skip;
};

// For a sum of two tensors of one shape, of which one may have a bias.
SkipSum take_skip_sum(Patch& patch, const Node& sum) {
  const BiasedValue first = take_bias(patch, sum.input(0));
  return first.bias != nullptr ? SkipSum{first, sum.input(1)} : SkipSum{take_bias(patch, sum.input(1)), sum.input(0)};
}

// LayerNormalization(x + bias + skip)  =>  SkipLayerNormalization, which also gives the sum if others read it
Outcome use_skip_layer_norm(const Node& root, Patch& patch) {
  Value* total = root.input(0);
  const Node* sum = total->produced_by(op::Add);
  if (sum == nullptr || &sum->graph() != &root.graph()) return no_match();
  require_kernel_type(total);
  if (!total->has_rank(3) || root.get(attr::kAxis) != 2) return decline("it must normalise the last of three axes");
  if (!have_same_shape(sum->input(0), sum->input(1))) return decline("the sum may broadcast");
  if (!root.uses_only_first_output()) return decline("its statistics are used");
  for (const Value* vector : {root.input(1), root.input(2)}) {
    if (vector != nullptr && (vector->constant() == nullptr || vector->shape() != Shape{total->dim(-1)}))
      return decline("{} is not a constant with one entry for each column", vector->type());
  }
  const bool gives_sum = !total->has_one_use();
  const auto [main, skip] = take_skip_sum(patch, *sum);
  const Types outputs = gives_sum ? Types{total->type(), {}, {}, total->type()} : Types{total->type()};
  const Node& norm =
      add_contrib(patch, "SkipLayerNormalization", {main.x, skip, root.input(1), root.input(2), main.bias},
                  {{attr::kEpsilon, root.get(attr::kEpsilon)}}, outputs);
  if (gives_sum) patch.replace(total, norm.output(3));
  return patch.replace(root, norm.output());
}

// x + bias + skip  =>  BiasAdd
Outcome use_bias_add(const Node& root, Patch& patch) {
  if (!root.output()->has_rank(3) || !have_same_shape(root.input(0), root.input(1))) return no_match();
  const auto [main, skip] = take_skip_sum(patch, root);
  if (main.bias == nullptr) return no_match();
  require_kernel_type(skip);
  return patch.replace(root,
                       add_contrib(patch, "BiasAdd", {main.x, main.bias, skip}, {}, {root.output()->type()}).output());
}

}  // namespace

Rules feed_forward_rules() {
  return {{"use-bias-split-gelu",
           "for cuda, a bias and the gated Gelu after it are one kernel",
           {&op::Mul},
           use_bias_split_gelu,
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"use-skip-layer-norm",
           "for cuda, a LayerNorm takes in the sum before it",
           {&op::LayerNormalization},
           use_skip_layer_norm,
           RuleKind::kLowering}};
}

Rules leftover_sum_rules() {
  return {{"use-bias-add",
           "for cuda, a bias and a residual are added by one kernel",
           {&op::Add},
           use_bias_add,
           RuleKind::kLowering}};
}

}  // namespace cleave::cuda
