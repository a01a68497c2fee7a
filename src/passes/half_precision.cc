#include "passes/half_precision.h"

#include <algorithm>
#include <unordered_map>

#include "analysis/operands.h"
#include "ir/graph.h"
#include "passes/evaluation.h"
#include "tensor/recipes.h"

namespace cleave {

bool is_half_arithmetic(const Node& node) {
  const auto is_small = [](const Value* value) {
    constexpr int64_t kMostElements = 8192;
    return value == nullptr || (value->has_shape() && product(value->shape()).upper_bound() <= kMostElements);
  };
  const bool computes = (node.has(kElementwise) && !node.is(op::Cast)) || node.has(kReduces) ||
                        is_one_of(node, {&op::MatMul, &op::Gemm, &op::Softmax, &op::LogSoftmax});
  return computes && node.output()->dtype() == DType::kF16 && is_small(node.output()) &&
         std::ranges::all_of(node.inputs(), is_small);
}

bool is_inside_half_chain(const Node& node) {
  return std::ranges::all_of(node.output()->uses(), [](const Use& use) {
    const bool is_no_op = use.user->is(op::Cast) && use.user->output()->dtype() == DType::kF16;  // It is about to go.
    return (is_no_op || is_half_arithmetic(*use.user)) && !constant_cone(*use.user, may_fold).empty();
  });
}

std::optional<Tensor> evaluate_half_chain(const Node& node, Patch& patch, Executor& executor) {
  std::unordered_map<const Value*, Tensor> results;
  const auto widened = [&](const Value* value) {
    if (value->constant() == nullptr) return results.at(value);
    return value->dtype() == DType::kF16 ? converted(*value->constant(), DType::kF32) : *value->constant();
  };
  for (const Node* step : constant_cone(node, is_half_arithmetic)) {
    Values inputs = step->inputs();
    std::vector<Tensor> tensors;
    for (Value*& input : inputs) {
      if (input != nullptr) input = patch.constant(tensors.emplace_back(widened(input)));
    }
    results.emplace(step->output(), executor.prepare(patch.add_like(*step, inputs))(tensors).front());
  }
  if (results.empty()) return std::nullopt;
  return converted(results.at(node.output()), DType::kF16);
}

}  // namespace cleave
