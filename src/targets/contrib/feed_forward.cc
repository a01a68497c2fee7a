// The sums, norms and gates between a transformer's products.
#include "analysis/pieces.h"
#include "targets/contrib/contrib.h"

namespace cleave::contrib {
namespace {

// (first half of x + bias) * Gelu(second half)  =>  BiasSplitGelu(x, bias)
Outcome use_bias_split_gelu(const Limits& limits, const Node& root, Patch& patch) {
  m::Any first, second;
  m::Op gelu{op::Gelu};
  if (!patch.match(root, m::Mul(first, gelu(second)))) return no_match();
  const int64_t last_axis = root.output()->rank() - 1;
  const auto value = piece_of(first, last_axis);
  const auto gate = piece_of(second, last_axis);
  if (!value || !gate || value->whole != gate->whole) return no_match();
  Value* whole = value->whole;
  if (value->begin != 0 || !value->is_followed_by(*gate) || gate->end != whole->dim(-1) || gate->end != 2 * value->end)
    return decline("the Gelu must take the second half");
  if (gelu->get(attr::kApproximate) != "none") return decline("the kernel has only the exact Gelu");
  const int64_t width = whole->dim(-1).constant().value_or(0);
  if (!whole->has_rank(3) || width == 0) return decline("{} is not rank 3 with a fixed width", whole->type());

  patch.consume(*first->producer());
  patch.consume(*second->producer());
  m::Any x;
  m::Constant bias;
  Values inputs{whole, patch.constant(Tensor::filled(whole->dtype(), {width}, 0))};
  if (Patch::match_shared(whole, m::Add(x, bias)) && have_same_shape(x, whole) && bias->shape() == Shape{width}) {
    patch.consume(*whole->producer());
    inputs = {x, bias};
  }
  const Node& fused = add_contrib(patch, "BiasSplitGelu", inputs, {}, {root.output()->type()});
  return patch.replace(root, within(limits, fused).output());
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

void require_column_constants(const Node& norm) {
  const Value* x = norm.input(0);
  for (const Value* vector : {norm.input(1), norm.input(2)}) {
    if (vector == nullptr) continue;
    if (vector->constant() == nullptr || vector->shape() != Shape{x->dim(-1)} || vector->dtype() != x->dtype())
      throw_decline("{} is not a constant with one entry of {} for each column", vector->type(), x->dtype());
  }
}

// LayerNormalization(x + bias + skip)  =>  SkipLayerNormalization, which also gives the sum if others read it
// RMSNormalization(x + bias + skip)  =>  SkipSimplifiedLayerNormalization, likewise
Outcome use_skip_layer_norm(const Limits& limits, const Node& root, Patch& patch) {
  Value* total = root.input(0);
  const Node* sum = total->produced_by(op::Add);
  if (sum == nullptr || &sum->graph() != &root.graph()) return no_match();
  if (!total->has_rank(3) || root.get(attr::kAxis) != 2) return decline("it must normalise the last of three axes");
  if (!have_same_shape(sum->input(0), sum->input(1))) return decline("the sum may broadcast");
  if (!root.uses_only_first_output()) return decline("its statistics are used");
  require_column_constants(root);
  const bool gives_sum = !total->has_one_use();
  const auto [main, skip] = take_skip_sum(patch, *sum);

  const bool centres = root.is(op::LayerNormalization);
  const Values inputs = centres ? Values{main.x, skip, root.input(1), root.input(2), main.bias}
                                : Values{main.x, skip, root.input(1), main.bias};
  const Types outputs = gives_sum ? Types{total->type(), {}, {}, total->type()} : Types{total->type()};
  const Node& norm = add_contrib(patch, centres ? "SkipLayerNormalization" : "SkipSimplifiedLayerNormalization", inputs,
                                 {{attr::kEpsilon, root.get(attr::kEpsilon)}}, outputs);
  if (gives_sum) patch.replace(total, norm.output(3));
  return patch.replace(root, within(limits, norm).output());
}

// RMSNormalization  =>  SimplifiedLayerNormalization, which ONNX Runtime has in the standard domain at every opset
Outcome use_simplified_layer_norm(const Limits& limits, const Node& root, Patch& patch) {
  if (root.get(attr::kAxis) != root.input(0)->rank() - 1) return decline("it must normalise the last axis alone");
  if (root.get(attr::kStashType) != DType::kF32) return decline("its statistics are not in f32");
  require_column_constants(root);
  NodeSpec spec{opaque_op("", "SimplifiedLayerNormalization"),
                root.inputs(),
                {{attr::kAxis, -1}, {attr::kEpsilon, root.get(attr::kEpsilon)}}};
  spec.declared = {root.output()->type()};
  return patch.replace(root, within(limits, patch.add_node(std::move(spec))).output());
}

// x + bias + skip  =>  BiasAdd
Outcome use_bias_add(const Limits& limits, const Node& root, Patch& patch) {
  if (!root.output()->has_rank(3) || !have_same_shape(root.input(0), root.input(1))) return no_match();
  const auto [main, skip] = take_skip_sum(patch, root);
  if (main.bias == nullptr) return no_match();
  const Node& sum = add_contrib(patch, "BiasAdd", {main.x, main.bias, skip}, {}, {root.output()->type()});
  return patch.replace(root, within(limits, sum).output());
}

}  // namespace

Rules feed_forward_rules(const Limits& limits) {
  return {{"use-bias-split-gelu",
           "for a GPU, a bias and the gated Gelu after it are one kernel",
           {&op::Mul},
           with_limits(use_bias_split_gelu, limits),
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"use-skip-layer-norm",
           "for a GPU, a LayerNorm or an RMSNorm takes in the sum before it",
           {&op::LayerNormalization, &op::RMSNormalization},
           with_limits(use_skip_layer_norm, limits),
           RuleKind::kLowering},
          {"use-simplified-layer-norm",
           "for a GPU, an RMSNorm is one kernel at any opset",
           {&op::RMSNormalization},
           with_limits(use_simplified_layer_norm, limits),
           RuleKind::kLowering}};
}

Rules leftover_sum_rules(const Limits& limits) {
  return {{"use-bias-add",
           "for a GPU, a bias and a residual are added by one kernel",
           {&op::Add},
           with_limits(use_bias_add, limits),
           RuleKind::kLowering}};
}

}  // namespace cleave::contrib
