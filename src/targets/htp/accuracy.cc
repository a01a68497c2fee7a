// Activations in forms that keep their accuracy. The HTP's own Gelu, Softplus and Mish are coarse tables.
#include <array>
#include <cmath>
#include <numbers>

#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

// tanh(h * p(min(h * h, 6.25))) is within 7e-6 of erf(sqrt(2) * h), and makes a Gelu within 4e-6: far below the
// rounding of 16 bits. The coefficients of p are a minimax fit, the constant first.
constexpr std::array kErfCurve{1.59570475925, 0.29150685736, -0.00363990578, -0.00410231263, 0.00060429067};
constexpr double kLargestSquare = 6.25;
// Gelu's own Tanh formula, in h = x / 2.
constexpr std::array kTanhCurve{1.5957691216057308, 0.28541926509040100};

Value* add_curve(Patch& patch, Value* half, std::span<const double> coefficients) {
  const auto number = [&](double value) { return patch.scalar(half->dtype(), value); };
  Value* square =
      patch.add(op::Min, {patch.add(op::Mul, {half, half}), number(coefficients.size() > 2 ? kLargestSquare : 100)});
  Value* polynomial = number(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    polynomial = patch.add(op::Add, {patch.add(op::Mul, {square, polynomial}), number(coefficients[i])});
  }
  return patch.add(op::Tanh, {patch.add(op::Mul, {half, polynomial})});
}

bool is_between_quantisers(const Node& node) { return node.input(0)->produced_by(op::DequantizeLinear) != nullptr; }

// Gelu(x)  =>  h * Tanh(h * p(h * h)) + h, where h = x / 2
Outcome respell_gelu(const Node& root, Patch& patch) {
  if (is_between_quantisers(root)) return decline("it is quantised");
  Value* x = root.input(0);
  Value* half = patch.add(op::Mul, {x, patch.scalar(x->dtype(), 0.5)});
  const bool is_exact = root.get(attr::kApproximate) != "tanh";
  Value* curve = is_exact ? add_curve(patch, half, kErfCurve) : add_curve(patch, half, kTanhCurve);
  return patch.replace(root, patch.add(op::Add, {patch.add(op::Mul, {half, curve}), half}));
}

// Erf(x)  =>  Tanh(h * p(h * h)), where h = x / sqrt(2)
Outcome respell_erf(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (x->dtype() != DType::kF32 && x->dtype() != DType::kF16) return no_match();
  Value* half = patch.add(op::Mul, {x, patch.scalar(x->dtype(), 1 / std::numbers::sqrt2)});
  return patch.replace(root, add_curve(patch, half, kErfCurve));
}

// Softplus(x)  =>  Relu(x) + Log(1 + Exp(-Abs(x)))
Outcome respell_softplus(const Node& root, Patch& patch) {
  if (is_between_quantisers(root)) return decline("it is quantised");
  Value* x = root.input(0);
  Value* small = patch.add(op::Exp, {patch.add(op::Neg, {patch.add(op::Abs, {x})})});
  Value* tail = patch.add(op::Log, {patch.add(op::Add, {small, patch.scalar(x->dtype(), 1)})});
  return patch.replace(root, patch.add(op::Add, {patch.add(op::Relu, {x}), tail}));
}

// The provider takes a GroupNormalization alone, but often fails on one that stands among convolutions.
Outcome spell_out(const Node& root, Patch& patch) {
  if (is_between_quantisers(root)) return decline("it is quantised");
  const Values results = root.op().decompose(root, patch);
  return results.empty() ? decline("this form of it has no plainer spelling") : patch.replace(root, results);
}

}  // namespace

Rules accuracy_rules() {
  return {
      {"respell-gelu", "htp: Gelu is the Tanh of a polynomial", {&op::Gelu}, respell_gelu, RuleKind::kDecomposition},
      {"respell-erf", "htp: Erf is the Tanh of a polynomial", {&op::Erf}, respell_erf, RuleKind::kDecomposition},
      {"respell-softplus",
       "htp: Softplus is made of Exp and Log",
       {&op::Softplus},
       respell_softplus,
       RuleKind::kDecomposition},
      {"spell-out-for-htp",
       "htp: Mish, Swish and GroupNormalization are spelled out",
       {&op::Mish, &op::Swish, &op::GroupNormalization},
       spell_out,
       RuleKind::kDecomposition,
       /*may_grow_file=*/true},
  };
}

}  // namespace cleave::htp
