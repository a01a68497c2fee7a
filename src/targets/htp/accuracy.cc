// Activations in forms that keep their accuracy. The HTP's own Gelu, Softplus and Mish are coarse tables.
#include <array>
#include <cmath>
#include <numbers>

#include "analysis/operands.h"
#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

// tanh(h * p(min(h * h, 6.25))) is within 7e-6 of erf(sqrt(2) * h), and makes a Gelu within 4e-6: far below the
// rounding of 16 bits. The coefficients of p are a minimax fit, the constant first.
constexpr std::array kErfCurve{1.59570475925, 0.29150685736, -0.00363990578, -0.00410231263, 0.00060429067};
constexpr double kLargestSquare = 6.25;
// Gelu's own Tanh formula, in h = x / 2.
constexpr std::array kTanhCurve{1.5957691216057308, 0.28541926509040100};

Value* add_curve(Builder& builder, Value* half, std::span<const double> coefficients) {
  const auto number = [&](double value) { return builder.scalar(half->dtype(), value); };
  Value* square = builder.add(
      op::Min, {builder.add(op::Mul, {half, half}), number(coefficients.size() > 2 ? kLargestSquare : 100)});
  Value* polynomial = number(coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) {
    polynomial = builder.add(op::Add, {builder.add(op::Mul, {square, polynomial}), number(coefficients[i])});
  }
  return builder.add(op::Tanh, {builder.add(op::Mul, {half, polynomial})});
}

bool is_between_quantisers(const Node& node) {
  const Node* reader = sole_reader(node.output());
  return is_dequantised(node.input(0)) && reader != nullptr && reader->is(op::QuantizeLinear);
}

// On integers the HTP's own Gelu is accurate. With --precision w8a16 it is not yet known which will have them.
Outcome respell_gelu(const Node& root, Patch& patch, bool will_be_quantised) {
  if (will_be_quantised || is_between_quantisers(root)) return decline("it is quantised");
  return patch.replace(root, add_accurate_gelu(patch, root, root.input(0)));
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
  Value* x = root.input(0);
  Value* small = patch.add(op::Exp, {patch.add(op::Neg, {patch.add(op::Abs, {x})})});
  Value* tail = patch.add(op::Log, {patch.add(op::Add, {small, patch.scalar(x->dtype(), 1)})});
  return patch.replace(root, patch.add(op::Add, {patch.add(op::Relu, {x}), tail}));
}

// The provider takes a GroupNormalization alone, but often fails on one that stands among convolutions.
Outcome spell_out(const Node& root, Patch& patch) {
  const Values results = root.op().decompose(root, patch);
  return results.empty() ? decline("this form of it has no plainer spelling") : patch.replace(root, results);
}

}  // namespace

// Gelu(x)  =>  h * Tanh(h * p(h * h)) + h, where h = x / 2
Value* add_accurate_gelu(Builder& builder, const Node& gelu, Value* x) {
  Value* half = builder.add(op::Mul, {x, builder.scalar(x->dtype(), 0.5)});
  const bool is_exact = gelu.get(attr::kApproximate) != "tanh";
  Value* curve = is_exact ? add_curve(builder, half, kErfCurve) : add_curve(builder, half, kTanhCurve);
  return builder.add(op::Add, {builder.add(op::Mul, {half, curve}), half});
}

Rules accuracy_rules(bool will_be_quantised) {
  const auto gelu = [=](const Node& root, Patch& patch) { return respell_gelu(root, patch, will_be_quantised); };
  return {
      {"respell-gelu", "htp: Gelu is the Tanh of a polynomial", {&op::Gelu}, gelu, RuleKind::kDecomposition},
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
