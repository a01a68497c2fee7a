// Activations in their spelled-out forms.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "analysis/operands.h"
#include "rules/fuse/expansion.h"
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// A value that is a polynomial in x and curve(a polynomial in x).
struct Formula {
  Value* x;
  const Node* curve;
  Expansion inner;
  Expansion outer;

  bool is(const Coefficients& wanted_inner, const Coefficients& wanted_outer) const {
    return inner.is(wanted_inner, x->dtype()) && outer.is(wanted_outer, x->dtype());
  }
};

// Every way to read the root as a Formula around one of these curves.
std::vector<Formula> formulas(const Node& root, std::initializer_list<const OpDef*> curves) {
  std::vector<Formula> found;
  if (!is_float(root.output()->dtype())) return found;
  for (const Value* source : arithmetic_sources(root.output())) {
    const Node* curve = source->producer();
    if (curve == nullptr || !is_one_of(*curve, curves)) continue;
    for (Value* x : arithmetic_sources(curve->input(0))) {
      const auto inner = expand(curve->input(0), x, nullptr);
      const auto outer = inner ? expand(root.output(), x, source) : std::nullopt;
      if (outer) found.push_back({x, curve, *inner, *outer});
    }
  }
  return found;
}

Outcome fuse(const Node& root, Patch& patch, const Formula& formula, const OpDef& op, Attributes attributes = {}) {
  if (!is_f32_or_f16(formula.x->dtype())) return decline("runtimes have no {} for {}", op.name, formula.x->dtype());
  patch.consume(*formula.curve);
  for (const Node* node : formula.inner.nodes) patch.consume(*node);
  for (const Node* node : formula.outer.nodes) patch.consume(*node);
  return patch.replace(root, patch.add(op, {formula.x}, std::move(attributes)));
}

constexpr Powers kOne{0, 0};
constexpr Powers kX{1, 0};
constexpr Powers kXCubed{3, 0};
constexpr Powers kCurve{0, 1};
constexpr Powers kXTimesCurve{1, 1};

// x/2 * (1 + Erf(x / sqrt(2))),  x/2 * (1 + Tanh(sqrt(2/pi) * (x + 0.044715 x^3)))  =>  Gelu(x)
Outcome fuse_gelu(const Node& root, Patch& patch) {
  const Coefficients gate{{kX, 0.5}, {kXTimesCurve, 0.5}};
  const double slope = std::sqrt(2 / std::numbers::pi);
  Outcome outcome = no_match();
  for (const Formula& formula : formulas(root, {&op::Erf, &op::Tanh})) {
    if (!formula.outer.is(gate, formula.x->dtype())) continue;
    const bool is_exact = formula.curve->is(op::Erf);
    const Coefficients argument =
        is_exact ? Coefficients{{kX, 1 / std::numbers::sqrt2}} : Coefficients{{kX, slope}, {kXCubed, slope * 0.044715}};
    if (formula.is(argument, gate)) {
      return fuse(root, patch, formula, op::Gelu, {{attr::kApproximate, is_exact ? "none" : "tanh"}});
    }
    outcome = decline("the argument of {} is not Gelu's", formula.curve->op().name);
  }
  return outcome;
}

// x * Sigmoid(alpha * x)  =>  Swish(x)
Outcome fuse_swish(const Node& root, Patch& patch) {
  for (const Formula& formula : formulas(root, {&op::Sigmoid})) {
    const auto alpha = formula.inner.coefficients.find(kX);
    if (alpha == formula.inner.coefficients.end() || !formula.is({*alpha}, {{kXTimesCurve, 1}})) continue;
    return fuse(root, patch, formula, op::Swish, {{attr::kAlpha, alpha->second}});
  }
  return no_match();
}

// Clip(a * x + b, 0, top) / top  =>  HardSigmoid(x);  x * Clip(x + 3, 0, 6) / 6  =>  HardSwish(x)
Outcome fuse_hard_sigmoid(const Node& root, Patch& patch) {
  const auto has_one_reader = [](const Node* node) { return node->output()->has_one_use(); };
  std::vector<Formula> candidates = formulas(root, {&op::Clip});
  std::ranges::reverse(candidates);  // The farthest x takes in the most nodes.
  for (Formula& formula : candidates) {
    const auto top = single_element(formula.curve->input(2));
    if (single_element(formula.curve->input(1)) != 0 || !top || *top <= 0) continue;
    if (formula.is({{kOne, *top / 2}, {kX, *top / 6}}, {{kXTimesCurve, 1 / *top}})) {
      return fuse(root, patch, formula, op::HardSwish);
    }
    const double shift = formula.inner.coefficients[kOne];
    const double slope = formula.inner.coefficients[kX];
    if (formula.inner.nodes.empty() || !std::ranges::all_of(formula.inner.nodes, has_one_reader)) continue;
    if (!formula.is({{kOne, shift}, {kX, slope}}, {{kCurve, 1 / *top}})) continue;
    return fuse(root, patch, formula, op::HardSigmoid, {{attr::kAlpha, slope / *top}, {attr::kBeta, shift / *top}});
  }
  return no_match();
}

// x * HardSigmoid<alpha=1/6, beta=1/2>(x)  =>  HardSwish(x)
Outcome fuse_hard_swish(const Node& root, Patch& patch) {
  m::Any x;
  m::Op gate{op::HardSigmoid};
  if (!patch.match(root, m::Mul(x, gate(x)))) return no_match();
  const float alpha = gate->get(attr::kAlpha);
  if (std::fabs(alpha * 6.0 - 1) > epsilon_of(DType::kF32) || gate->get(attr::kBeta) != 0.5F) {
    return decline("alpha and beta are not 1/6 and 1/2");
  }
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no HardSwish for {}", x->dtype());
  return patch.replace(root, patch.add(op::HardSwish, {x}));
}

// x * Tanh(Softplus(x))  =>  Mish(x)
Outcome fuse_mish(const Node& root, Patch& patch) {
  m::Any x;
  if (!patch.match(root, m::Mul(x, m::Tanh(m::Softplus(x))))) return no_match();
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no Mish for {}", x->dtype());
  return patch.replace(root, patch.add(op::Mish, {x}));
}

// Max(x, alpha * x),  Where(x > 0, x, alpha * x),  PRelu(x, alpha)  =>  LeakyRelu(x)
Outcome fuse_leaky_relu(const Node& root, Patch& patch) {
  m::Any x;
  m::Scalar alpha;
  const m::Pattern leak = m::Mul(x, alpha);
  if (!patch.match(root, m::Max(x, leak)) && !patch.match(root, m::PRelu(x, alpha)) &&
      !patch.match(root, m::Where(m::Greater(x, 0), x, leak)) &&
      !patch.match(root, m::Where(m::GreaterOrEqual(x, 0), x, leak)) &&
      !patch.match(root, m::Where(m::Less(x, 0), leak, x))) {
    return no_match();
  }
  const bool is_gentle = alpha.value() > 0 && alpha.value() <= 1;
  if (root.is(op::Max) && !is_gentle) {
    return decline("the slope {} is not between 0 and 1", alpha.value());
  }
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no LeakyRelu for {}", x->dtype());
  return patch.replace(root, patch.add(op::LeakyRelu, {x}, {{attr::kAlpha, alpha.value()}}));
}

// Relu(x) + slope * Min(x, 0),  Relu(x) - slope * Relu(-x)  =>  PRelu(x, slope)
Outcome fuse_prelu(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant slope;
  const m::Pattern below = m::Mul(m::Min(x, 0), slope);
  const m::Pattern mirrored = m::Mul(m::Relu(m::Neg(x)), slope);
  const bool is_mirrored = patch.match(root, m::Head{&root.op()}(m::Relu(x), mirrored));
  if (!is_mirrored && !patch.match(root, m::Head{&root.op()}(m::Relu(x), below))) return no_match();
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no PRelu for {}", x->dtype());
  if (!does_not_widen(slope, x)) return decline("{} may widen {}", slope->type(), x->type());
  const Tensor sign = Tensor::scalar(x->dtype(), is_mirrored == root.is(op::Sub) ? 1 : -1);
  return patch.replace(root, patch.add(op::PRelu, {x, patch.constant(multiplied(slope.tensor(), sign))}));
}

// 1 / (1 + Exp(-x))  =>  Sigmoid(x)
Outcome fuse_sigmoid(const Node& root, Patch& patch) {
  m::Any x;
  const m::Pattern divisor = m::Add(m::Exp(m::Neg(x)), 1);
  if (!patch.match(root, m::Reciprocal(divisor)) && !patch.match(root, m::Div(1, divisor))) return no_match();
  // Runtimes approximate Sigmoid to an absolute error, which a Log or a division would magnify in its tail.
  for (const auto& [reader, index] : root.output()->uses()) {
    if (is_one_of(*reader, {&op::Log, &op::Reciprocal, &op::Pow}) || (reader->is(op::Div) && index == 1)) {
      return decline("{} needs its small values to be exact", reader->describe());
    }
  }
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no exact Sigmoid for {}", x->dtype());
  return patch.replace(root, patch.add(op::Sigmoid, {x}));
}

// Exp(x - ReduceMax(x)) / ReduceSum(the same)  =>  Softmax(x)
Outcome fuse_softmax(const Node& root, Patch& patch) {
  m::Any x;
  m::Op largest{op::ReduceMax}, total{op::ReduceSum}, exp{op::Exp};
  const m::Pattern weights = exp(m::Sub(x, largest(x)));
  if (!patch.match(root, m::Div(weights, total(weights)))) return no_match();
  const auto axes = reduced_axes(*total);
  if (!axes || axes->size() != 1 || reduced_axes(*largest) != axes) return decline("both must reduce one same axis");
  if (!total->get(attr::kKeepdims) || !largest->get(attr::kKeepdims)) {
    return decline("the reductions must keep their axis");
  }
  return patch.replace(root, patch.add(op::Softmax, {x}, {{attr::kAxis, axes->front()}}));
}

}  // namespace

Rules activation_rules() {
  return {
      {"fuse-gelu", "Gelu from its Erf or Tanh formula", {&op::Mul, &op::Div, &op::Add}, fuse_gelu, RuleKind::kFusion},
      {"fuse-swish", "x * Sigmoid(alpha * x) is Swish", {&op::Mul}, fuse_swish, RuleKind::kFusion},
      {"fuse-hard-sigmoid",
       "HardSigmoid and HardSwish from a Clip",
       {&op::Mul, &op::Div, &op::Clip},
       fuse_hard_sigmoid,
       RuleKind::kFusion},
      {"fuse-hard-swish", "x * HardSigmoid(x) is HardSwish", {&op::Mul}, fuse_hard_swish, RuleKind::kFusion},
      {"fuse-mish", "x * Tanh(Softplus(x)) is Mish", {&op::Mul}, fuse_mish, RuleKind::kFusion},
      {"fuse-leaky-relu",
       "LeakyRelu from Max, Where or PRelu",
       {&op::Max, &op::Where, &op::PRelu},
       fuse_leaky_relu,
       RuleKind::kFusion},
      {"fuse-prelu", "PRelu from its two halves", {&op::Add, &op::Sub}, fuse_prelu, RuleKind::kFusion},
      {"fuse-sigmoid", "1 / (1 + Exp(-x)) is Sigmoid", {&op::Div, &op::Reciprocal}, fuse_sigmoid, RuleKind::kFusion},
      {"fuse-softmax", "Softmax from Exp and two reductions", {&op::Div}, fuse_softmax, RuleKind::kFusion},
  };
}

}  // namespace cleave
