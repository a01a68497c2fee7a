// Constant scales and shifts, BatchNormalization among them, fold into weights and into each other.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "rules/fuse/fuse.h"
#include "rules/fuse/linear_layer.h"

namespace cleave {
namespace {

// The operand of an affine step that is not the constant. Cheap, so that it can come before as_affine.
Value* computed_operand(const Node& node) {
  return node.input(0)->constant() != nullptr && node.input(1) != nullptr ? node.input(1) : node.input(0);
}

// Conv(x, w, b) * s + t  =>  Conv(x, w * s, b * s + t), and so for the other linear layers
Outcome fold_affine_into_producer(const Node& root, Patch& patch) {
  const Value* result = computed_operand(root);
  auto layer = LinearLayer::ending_in(result);
  const auto affine = layer ? as_affine(&root) : std::nullopt;
  if (!affine) return no_match();
  if (result->produced_by(op::MatMul) != nullptr && affine->scale.is_all(1)) return no_match();  // This is its bias.
  if (!result->has_one_use()) return decline("the result of {} is used outside the pattern", layer->node().describe());
  layer->absorb_after(*affine);
  return patch.replace(root, layer->add_to(patch));
}

// InstanceNormalization(x, g, b) * s + t  =>  InstanceNormalization(x, g * s, b * s + t)
Outcome fold_affine_into_instance_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant gain, bias;
  m::Op norm{op::InstanceNormalization};
  const auto affine = patch.match(computed_operand(root), norm(x, gain, bias)) ? as_affine(&root) : std::nullopt;
  if (!affine || gain.tensor().count() == 0) return no_match();
  const Affine own{x, 1 - x->rank(), ChannelVector(gain.tensor().to_doubles()),
                   ChannelVector(bias.tensor().to_doubles())};
  const Affine merged = own.then(*affine);
  const auto vector = [&](const ChannelVector& values) {
    return patch.constant(values.to_tensor(gain->dtype(), gain.tensor().shape()));
  };
  return patch.replace(root, patch.add_like(*norm, {x, vector(merged.scale), vector(merged.shift)}).output());
}

// Whether it is the last product or quotient of a spelled-out activation or normalisation.
bool ends_a_formula(const Value* value) {
  const Node* node = value->producer();
  return node != nullptr && is_one_of(*node, {&op::Mul, &op::Div}) && node->input(1)->constant() == nullptr;
}

Outcome fold_steps_into_reader(const Node& root, Patch& patch, LinearLayer layer, const Affine& steps,
                               Products products) {
  if (root.is(op::MatMul) && !steps.shift.is_all(0) && !root.input(0)->has_rank(2)) {
    return decline("the shift would only move behind the product");
  }
  if (ends_a_formula(steps.x))
    return decline("a runtime may fuse the formula that {} ends", layer.node().input(0)->producer()->describe());
  layer.absorb_before(steps, products);
  return patch.replace(root, layer.add_to(patch));
}

// Conv(x * s + t, w, b)  =>  Conv(x, w * s, b + w . t), and so for the other linear layers
//
// With `takes_centring`, (x - mean) / deviation goes in as a whole, since a mean is large or small only beside its
// deviation.
Outcome fold_affine_into_reader(const Node& root, Patch& patch, Products products, bool takes_centring) {
  const auto layer = LinearLayer::ending_in(root.output());
  if (!layer) return no_match();
  const Node* step = layer->node().input(0)->producer();
  const auto affine = as_affine(step);
  if (!affine) return no_match();
  if (!step->output()->has_one_use()) return decline("the result of {} is used outside the pattern", step->describe());
  if (!takes_centring) return fold_steps_into_reader(root, patch, *layer, *affine, products);

  if (!affine->shift.is_all(0) || !affine->x->has_one_use()) return no_match();
  const auto centring = as_affine(affine->x->producer());
  if (!centring || centring->shift.is_all(0)) return no_match();
  return fold_steps_into_reader(root, patch, *layer, centring->then(*affine), products);
}

bool keeps_last_axis(const Node& reshape) {
  const Value* from = reshape.input(0);
  const Value* to = reshape.output();
  return from->has_shape() && to->has_shape() && from->rank() > 0 && to->rank() > 0 && from->dim(-1) == to->dim(-1);
}

// Reshape(MatMul(x, w)) * s + t  =>  Reshape(MatMul(x, w * s) + t), for scalars or for one of each for each column
Outcome fold_affine_through_reshape(const Node& root, Patch& patch) {
  const Node* reshape = root.input(0)->producer();
  if (reshape == nullptr || !reshape->has(kReshapes)) return no_match();
  auto layer = LinearLayer::ending_in(reshape->input(0));
  const auto affine = layer ? as_affine(&root) : std::nullopt;
  if (!affine) return no_match();
  if (affine->axis && (affine->axis != -1 || layer->output_axis() != -1 || !keeps_last_axis(*reshape)))
    return decline("its channels are not those of {}", layer->node().describe());
  patch.consume(*reshape);
  layer->absorb_after(*affine);
  Values inputs = reshape->inputs();
  inputs[0] = layer->add_to(patch);
  return patch.replace(root, patch.add_like(*reshape, inputs).output());
}

Outcome fold_scale_through_reshape(const Node& root, Patch& patch) {
  return single_element(root.input(1)) ? fold_affine_through_reshape(root, patch) : no_match();
}

Value* add_batch_norm(Patch& patch, const Affine& affine) {
  const auto vector = [&](const ChannelVector& values) {
    return patch.constant(values.to_tensor(affine.x->dtype(), {affine.x->dim(1).value()}));
  };
  // Some runtimes refuse an epsilon of 0. These two add up to exactly 1.
  constexpr double kEpsilon = 0x1p-10;
  return patch.add(op::BatchNormalization,
                   {affine.x, vector(affine.scale), vector(affine.shift), vector(0), vector(1 - kEpsilon)},
                   {{attr::kEpsilon, kEpsilon}});
}

// In (1 - x) + 1e-12 the small number matters only because it is added last.
bool loses_epsilon(const Affine& first, const Affine& second) {
  constexpr double kLeastShare = 1e-3;
  if (second.shift.size() > 1 || second.shift.is_all(0)) return false;
  return second.shift.largest_magnitude() < kLeastShare * (first.shift * second.scale).largest_magnitude();
}

// x - mean is exact where x is near the mean. After a scale, or with the mean rounded anew, it no longer is.
bool cancels_later(const Affine& first, const Affine& second) {
  constexpr double kLargestShift = 16;
  return (first.shift * second.scale).root_mean_square() > kLargestShift;
}

// (x * a + b) * c + d  =>  x * (a * c) + (b * c + d), which is one node if one of the steps was a BatchNormalization
Outcome merge_affine_steps(const Node& root, Patch& patch) {
  const Node* inner = computed_operand(root)->producer();
  if (inner == nullptr || !inner->output()->has_one_use()) return no_match();
  const auto second = as_affine(&root);
  const auto first = second ? as_affine(inner) : std::nullopt;
  if (!first) return no_match();
  Affine merged = first->then(*second);
  const bool has_norm = root.is(op::BatchNormalization) || inner->is(op::BatchNormalization);
  if (!has_norm && !merged.scale.is_all(1) && !merged.shift.is_all(0)) {
    // Two nodes come out, so three must go in.
    const auto third = first->x->has_one_use() ? as_affine(first->x->producer()) : std::nullopt;
    if (!third) return no_match();
    if (loses_epsilon(*third, merged)) return decline("a small shift would be lost in a larger one");
    if (cancels_later(*third, merged)) return decline("shifting afterwards would lose precision");
    merged = third->then(merged);
  }
  if (loses_epsilon(*first, *second)) return decline("a small shift would be lost in a larger one");
  if (cancels_later(*first, *second)) return decline("shifting afterwards would lose precision");
  if (bit_width(merged.x->dtype()) == 16) return decline("in {} each step's rounding shows", merged.x->dtype());
  for (const auto& [reader, index] : root.output()->uses()) {
    if (reader->has(kDiscontinuous) || reader->is(op::Cast)) return decline("{} shows rounding", reader->describe());
  }
  return patch.replace(root, has_norm ? add_batch_norm(patch, merged) : add_scale_and_shift(patch, merged));
}

}  // namespace

Rules scale_rules(Products products) {
  const std::vector<const OpDef*> steps{&op::Mul, &op::Div, &op::Add, &op::Sub, &op::Neg, &op::BatchNormalization};
  const auto into_reader = [products](bool takes_centring) {
    return
        [=](const Node& root, Patch& patch) { return fold_affine_into_reader(root, patch, products, takes_centring); };
  };
  return {
      {"fold-affine-into-producer", "a scale, shift or BatchNormalization joins the weights before it", steps,
       fold_affine_into_producer},
      {"fold-affine-into-instance-norm", "a scale or shift by channel joins the InstanceNormalization before it", steps,
       fold_affine_into_instance_norm},
      {"fold-batch-norm-through-reshape",
       "a BatchNormalization of flattened rows joins the weights before the reshape",
       {&op::BatchNormalization},
       fold_affine_through_reshape},
      {"merge-affine-steps", "a chain of constant scales and shifts is one of each", steps, merge_affine_steps},
      {.name = "fold-affine-into-reader",
       .summary = "a scale, shift or BatchNormalization joins the weights after it",
       .roots = {&op::Conv, &op::ConvTranspose, &op::Gemm, &op::MatMul, &op::Add},
       .apply = into_reader(/*takes_centring=*/true),
       .fallback = into_reader(/*takes_centring=*/false)},
  };
}

Rules distant_scale_rules() {
  return {{"fold-scale-through-reshape",
           "a scalar factor joins the weights before a reshape",
           {&op::Mul, &op::Div},
           fold_scale_through_reshape}};
}

}  // namespace cleave
