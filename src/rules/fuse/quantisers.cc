// Constant scales and shifts join the limits of the FakeQuantize after them.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ops/fake_quantize.h"
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

std::vector<double> elements_in_shape(const Value* constant, const Ints& shape) {
  return broadcast_to(*constant->constant(), shape).to_doubles();
}

// FakeQuantize(x * c, low, high, ...)  =>  FakeQuantize(x, low / c, high / c, ...), and so for Div, Add and Sub
Outcome fold_affine_into_quantiser(const Node& root, Patch& patch) {
  const Node* step = root.input(0)->producer();
  if (step == nullptr || !is_one_of(*step, {&op::Mul, &op::Div, &op::Add, &op::Sub})) return no_match();
  Value* operand = step->input(1);
  if (operand->constant() == nullptr) return no_match();
  if (root.input(1)->constant() == nullptr || root.input(2)->constant() == nullptr) return decline("its limits vary");
  if (!does_not_widen(operand, step->input(0))) return decline("{} may widen the input", operand->type());
  const Ints shape =
      to_ints(broadcast_shapes(operand->shape(), broadcast_shapes(root.input(1)->shape(), root.input(2)->shape())))
          .value();
  if (std::ranges::count(shape, 1) + 1 < std::ssize(shape)) return decline("the limits would vary along several axes");

  const DType dtype = operand->dtype();
  const std::vector<double> constants = elements_in_shape(operand, shape);
  std::vector<double> lows = elements_in_shape(root.input(1), shape);
  std::vector<double> highs = elements_in_shape(root.input(2), shape);
  const bool scales = is_one_of(*step, {&op::Mul, &op::Div});
  for (size_t i = 0; i < constants.size(); ++i) {
    // Swapping the limits for a negative factor would round halves the other way.
    if (scales && constants[i] <= 0) return decline("a factor is not positive");
    for (double* limit : {&lows[i], &highs[i]}) {
      if (scales) *limit = step->is(op::Mul) ? *limit / constants[i] : *limit * constants[i];
      if (!scales) *limit = step->is(op::Add) ? *limit - constants[i] : *limit + constants[i];
    }
    constexpr double kMostOffset = 4;
    const double width = Tensor::scalar(dtype, highs[i] - lows[i]).to_doubles().front();
    if (!std::isnormal(static_cast<float>(width)) ||
        std::max(std::fabs(lows[i]), std::fabs(highs[i])) > kMostOffset * width) {
      return decline("the new limits would lose precision");
    }
  }
  patch.consume(*step);
  const auto limit = [&](const std::vector<double>& values) {
    return patch.constant(Tensor::of_doubles(dtype, shape, values));
  };
  return patch.replace(
      root, patch.add_like(root, {step->input(0), limit(lows), limit(highs), root.input(3), root.input(4)}).output());
}

// FakeQuantize(weights)  =>  its formula, which then folds
Outcome round_quantised_weights(const Node& root, Patch& patch) {
  const auto is_constant = [](const Value* input) { return input->constant() != nullptr; };
  return std::ranges::all_of(root.inputs(), is_constant) ? patch.replace(root, root.op().decompose(root, patch))
                                                         : no_match();
}

// Transpose(FakeQuantize(weights))  =>  FakeQuantize(transposed weights)
Outcome transpose_quantised_weights(const Node& root, Patch& patch) {
  const Node* quantiser = root.input(0)->produced_by(op::FakeQuantize);
  if (quantiser == nullptr) return no_match();
  Values inputs;
  for (const Value* input : quantiser->inputs()) {
    if (input->constant() == nullptr) return no_match();
    const Tensor& tensor = *input->constant();
    inputs.push_back(patch.constant(
        tensor.rank() == 0 ? tensor : transposed(with_rank(tensor, root.input(0)->rank()), root.get(attr::kPerm))));
  }
  patch.consume(*quantiser);
  return patch.replace(root, patch.add_like(*quantiser, inputs).output());
}

}  // namespace

Rules quantiser_rules() {
  return {{"fold-affine-into-quantiser",
           "a positive scale or a shift joins the limits of the FakeQuantize after it",
           {&op::FakeQuantize},
           fold_affine_into_quantiser,
           RuleKind::kSimplification,
           /*may_grow_file=*/true}};
}

Rules kept_quantiser_rules() {
  return {{"transpose-quantised-weights",
           "for openvino, weights are transposed before their FakeQuantize",
           {&op::Transpose},
           transpose_quantised_weights}};
}

Rules quantised_weight_rules() {
  return {{"round-quantised-weights",
           "a FakeQuantize of constants is evaluated",
           {&op::FakeQuantize},
           round_quantised_weights}};
}

}  // namespace cleave
