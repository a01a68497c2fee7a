// LayerNormalization, RMSNormalization and LpNormalization in their spelled-out forms.
#include "analysis/operands.h"
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// The first of the axes that a reduction covers, which must be the last ones, and be kept.
int64_t first_trailing_axis(const Node& reduction) {
  const auto axes = reduced_axes(reduction);
  if (!axes || axes->empty() || *axes != iota(axes->front(), reduction.input(0)->rank())) {
    throw_decline("{} must cover only the last axes", reduction.describe());
  }
  if (!reduction.get(attr::kKeepdims)) throw_decline("{} must keep its axes", reduction.describe());
  return axes->front();
}

int64_t first_shared_axis(const Node& mean, const Node& variance) {
  const int64_t axis = first_trailing_axis(mean);
  if (first_trailing_axis(variance) != axis) throw_decline("the mean and the variance cover different axes");
  return axis;
}

// The normalisation with a gain of 1, into which the model's own gain then folds.
Value* add_norm(Patch& patch, const OpDef& op, Value* x, int64_t axis, double epsilon) {
  if (!is_f32_or_f16(x->dtype()))
    throw_decline("{} takes its statistics in f32, and the input is {}", op.name, x->dtype());
  const auto sizes = to_ints(std::span(x->shape()).subspan(axis));
  if (!sizes || product(*sizes) == 0) throw_decline("the normalised sizes of {} must be fixed, and not 0", x->type());
  Value* ones = patch.constant(broadcast_to(Tensor::scalar(x->dtype(), 1), *sizes));
  return patch.add(op, {x, ones}, {{attr::kAxis, axis}, {attr::kEpsilon, epsilon}});
}

// Whether it normalises each channel of an image, and no gain follows that varies by pixel.
bool is_instance_norm(const Value* x, int64_t axis, const Value* result) {
  if (axis != 2 || x->rank() < 4 || !x->dim(1).is_constant() || !is_f32_or_f16(x->dtype())) return false;
  // Runtimes refuse an empty image here.
  if (product(std::span(x->shape()).subspan(1)).lower_bound() <= 0) return false;
  const Node* reader = sole_reader(result);
  const Tensor* gain = reader != nullptr && reader->is(op::Mul) ? reader->input(1)->constant() : nullptr;
  return gain == nullptr || gain->rank() == 0 || gain->shape().back() == 1;
}

// (x - mean(x)) / Sqrt(mean((x - mean(x))^2) + epsilon)  =>  LayerNormalization(x, 1), or InstanceNormalization
Outcome fuse_layer_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Scalar epsilon;
  m::Op mean{op::ReduceMean}, variance{op::ReduceMean};
  const m::Pattern centred = m::Sub(x, mean(x));
  const m::Pattern deviation = m::Sqrt(m::Add(variance(m::Mul(centred, centred)), epsilon));
  if (!patch.match(root, m::Div(centred, deviation))) return no_match();
  const int64_t axis = first_shared_axis(*mean, *variance);
  if (is_instance_norm(x, axis, root.output())) {
    const auto vector = [&](double value) {
      return patch.constant(Tensor::filled(x->dtype(), {x->dim(1).value()}, value));
    };
    return patch.replace(
        root, patch.add(op::InstanceNormalization, {x, vector(1), vector(0)}, {{attr::kEpsilon, epsilon.value()}}));
  }
  return patch.replace(root, add_norm(patch, op::LayerNormalization, x, axis, epsilon.value()));
}

// x * k + (bias - mean(x) * k), with k = gain / Sqrt(variance(x) + epsilon)  =>  LayerNormalization(x, 1) * gain + bias
Outcome fuse_distributed_layer_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant gain, bias;
  m::Scalar epsilon;
  m::Op mean{op::ReduceMean}, variance{op::ReduceMean};
  const m::Pattern centred = m::Sub(x, mean(x));
  const m::Pattern factor = m::Div(gain, m::Sqrt(m::Add(variance(m::Mul(centred, centred)), epsilon)));
  if (!patch.match(root, m::Add(m::Mul(x, factor), m::Sub(bias, m::Mul(mean(x), factor))))) return no_match();
  const int64_t axis = first_shared_axis(*mean, *variance);
  Value* unit = add_norm(patch, op::LayerNormalization, x, axis, epsilon.value());
  return patch.replace(root, patch.add(op::Add, {patch.add(op::Mul, {unit, gain}), bias}));
}

// (x - mean(x)) * (gain / Sqrt(variance(x) + epsilon))  =>  LayerNormalization(x, 1) * gain
Outcome fuse_scaled_layer_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant gain;
  m::Scalar epsilon;
  m::Op mean{op::ReduceMean}, variance{op::ReduceMean};
  const m::Pattern centred = m::Sub(x, mean(x));
  const m::Pattern factor = m::Div(gain, m::Sqrt(m::Add(variance(m::Mul(centred, centred)), epsilon)));
  if (!patch.match(root, m::Mul(centred, factor))) return no_match();
  const int64_t axis = first_shared_axis(*mean, *variance);
  return patch.replace(root,
                       patch.add(op::Mul, {add_norm(patch, op::LayerNormalization, x, axis, epsilon.value()), gain}));
}

// Relu(mean(c * c) - mean(c)^2), with c = x - mean(x)  =>  mean(c * c), since mean(c) is only rounding error
Outcome drop_variance_correction(const Node& root, Patch& patch) {
  m::Any x, centred;
  m::Op mean{op::ReduceMean}, variance{op::ReduceMean}, residue{op::ReduceMean};
  const m::Pattern corrected = m::Sub(variance(m::Mul(centred, centred)), m::Mul(residue(centred), residue(centred)));
  if (!Patch::match_shared(root.input(0), corrected) || !Patch::match_shared(centred, m::Sub(x, mean(x))))
    return no_match();
  if (!is_float(x->dtype()) || bit_width(x->dtype()) == 16) return decline("in {} the correction shows", x->dtype());
  const auto axes = reduced_axes(*mean);
  if (!axes || reduced_axes(*variance) != axes || reduced_axes(*residue) != axes)
    return decline("the means cover different axes");
  if (!mean->get(attr::kKeepdims) || variance->attributes() != residue->attributes())
    return decline("the means do not keep their axes alike");
  return patch.replace(root, variance->output());
}

// x / Sqrt(mean(x * x) + epsilon)  =>  RMSNormalization(x, 1)
Outcome fuse_rms_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Scalar epsilon;
  m::Op mean{op::ReduceMean};
  if (!patch.match(root, m::Div(x, m::Sqrt(m::Add(mean(m::Mul(x, x)), epsilon))))) return no_match();
  return patch.replace(root, add_norm(patch, op::RMSNormalization, x, first_trailing_axis(*mean), epsilon.value()));
}

// The operand in the shape of the norm's gain, or null if it varies along other axes.
Value* shaped_like_gain(Patch& patch, Value* operand, const Node& norm) {
  const Value* gain = norm.input(1);
  if (have_same_shape(operand, gain)) return operand;
  const Tensor* tensor = operand->constant();
  const auto sizes = to_ints(gain->shape());
  if (tensor == nullptr || !sizes || !does_not_widen(operand, norm.output())) return nullptr;
  Ints shape = tensor->shape();
  while (shape.size() > sizes->size() && shape.front() == 1) shape.erase(shape.begin());
  if (!broadcasts_into(to_shape(shape), gain->shape())) return nullptr;
  return patch.constant(broadcast_to(tensor->reshaped(shape), *sizes));
}

// LayerNormalization(x, g, b) * c  =>  LayerNormalization(x, g * c, b * c), and the same for + c and RMSNormalization
Outcome fold_affine_into_norm(const Node& root, Patch& patch) {
  m::Any operand;
  m::Op layer{op::LayerNormalization}, rms{op::RMSNormalization};
  const bool scales = root.is(op::Mul);
  const bool is_layer = patch.match(root, m::Head{&root.op()}(layer(), operand));
  if (!is_layer && !(scales && patch.match(root, m::Mul(rms(), operand)))) return no_match();
  const Node& norm = is_layer ? *layer : *rms;
  Value* vector = shaped_like_gain(patch, operand, norm);
  if (vector == nullptr) return decline("{} does not have the shape of the gain", operand->type());

  Values inputs{norm.input(0), norm.input(1), norm.input(2)};
  if (scales ? inputs[2] == nullptr && is_filled_with(inputs[1], 1) : inputs[2] == nullptr) {
    inputs[scales ? 1 : 2] = vector;
    return patch.replace(root, patch.add_like(norm, inputs).output());
  }
  for (Value*& old : std::span(inputs).subspan(scales ? 1 : 2)) {
    if (old == nullptr) continue;
    if (old->constant() == nullptr || vector->constant() == nullptr || !have_same_shape(old, vector)) {
      return decline("only constants of one shape can be combined");
    }
    old = patch.constant((scales ? multiplied : added)(*old->constant(), *vector->constant()));
    if (!is_finite(*old->constant())) return decline("the combined constant is not finite");
  }
  return patch.replace(root, patch.add_like(norm, inputs).output());
}

// Sqrt(ReduceSum(x * x))  =>  ReduceL2(x)
Outcome fuse_l2_length(const Node& root, Patch& patch) {
  m::Any x;
  m::Op sum{op::ReduceSum}, squares{op::ReduceSumSquare};
  const bool is_spelled_out = patch.match(root, m::Sqrt(sum(m::Mul(x, x))));
  if (!is_spelled_out && !patch.match(root, m::Sqrt(squares(x)))) return no_match();
  const Node& reduction = is_spelled_out ? *sum : *squares;
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no ReduceL2 for {}", x->dtype());
  if (reduced_axes(reduction).value_or(Ints{}).empty()) return decline("it may reduce no axis");
  return patch.replace(root, patch.add(op::ReduceL2, {x, reduction.input(1)}, reduction.attributes()));
}

// Where(n == 0, 0, x / n),  x / Where(n == 0, 1, n),  with n = ReduceL2(x)  =>  LpNormalization(x)
Outcome fuse_l2_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Op length{op::ReduceL2};
  if (Patch::match_shared(root.output(), m::Div(x, length(x)))) {
    return decline("a vector of zeros gives NaN here, and LpNormalization would give 0");
  }
  const m::Pattern is_zero = m::Equal(length(x), 0);
  if (!patch.match(root, m::Where(is_zero, 0, m::Div(x, length(x)))) &&
      !patch.match(root, m::Div(x, m::Where(is_zero, 1, length(x))))) {
    return no_match();
  }
  const auto axes = reduced_axes(*length);
  if (!axes || axes->size() != 1 || !length->get(attr::kKeepdims)) {
    return decline("the length must cover one axis, and keep it");
  }
  if (x->dtype() != DType::kF32) return decline("runtimes have no LpNormalization for {}", x->dtype());
  if (x->dim(axes->front()).lower_bound() <= 0) return decline("the axis may be empty");
  return patch.replace(root, patch.add(op::LpNormalization, {x}, {{attr::kAxis, axes->front()}}));
}

}  // namespace

Rules norm_rules() {
  // The gain of ones stands beside the model's own only until that folds into it.
  return {
      {"fuse-layer-norm",
       "LayerNormalization from its formula",
       {&op::Div},
       fuse_layer_norm,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
      {"fuse-distributed-layer-norm",
       "LayerNormalization as TensorFlow spells it",
       {&op::Add},
       fuse_distributed_layer_norm,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
      {"drop-variance-correction",
       "the variance of centred values needs no correction for their mean",
       {&op::Relu},
       drop_variance_correction},
      {"fuse-scaled-layer-norm",
       "LayerNormalization as Keras spells it",
       {&op::Mul},
       fuse_scaled_layer_norm,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
      {"fuse-rms-norm",
       "RMSNormalization from its formula",
       {&op::Div},
       fuse_rms_norm,
       RuleKind::kFusion,
       /*may_grow_file=*/true},
      {"fold-affine-into-norm",
       "a gain or bias joins the LayerNormalization or RMSNormalization before it",
       {&op::Mul, &op::Add},
       fold_affine_into_norm},
      {"fuse-l2-length", "the root of a sum of squares is ReduceL2", {&op::Sqrt}, fuse_l2_length, RuleKind::kFusion},
      {"fuse-l2-norm",
       "dividing by the length, where that is not 0, is LpNormalization",
       {&op::Div, &op::Where},
       fuse_l2_norm,
       RuleKind::kFusion},
  };
}

}  // namespace cleave
