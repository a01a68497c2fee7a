#include "targets/cpu/widening.h"

#include <unordered_set>

#include "passes/retyping.h"
#include "targets/common/stages.h"

namespace cleave {
namespace {

struct Widening {
  // kUnknown if there is nothing to widen.
  DType type = DType::kUnknown;
  // The results of the nodes that have been widened. The source's own Casts still round.
  std::unordered_set<const Value*> wide_results;
};

DType type_of_half_products(const Graph& graph) {
  DType type = DType::kUnknown;
  for_each_node(graph, [&](const Node& node) {
    for (const DType half : {DType::kF16, DType::kBF16}) {
      if (node.has(kComputeBound) && !node.has(kOpaque) && computes_in(node, half)) type = half;
    }
  });
  return type;
}

Outcome widen(const Node& root, Patch& patch, Widening& widening) {
  if (!computes_in(root, widening.type)) return no_match();
  if (root.is(op::Gather) && root.input(0)->constant() != nullptr) return decline("its table would be twice the size");
  if (root.is(op::DequantizeLinear)) return decline("it marks a quantised weight");
  const auto before_rounding = [&](const Value& operand) -> Value* {
    const Node* cast = operand.produced_by(op::Cast);
    return cast != nullptr && widening.wide_results.contains(cast->input(0)) ? cast->input(0) : nullptr;
  };
  const Node& wide = add_in_type(root, patch, widening.type, DType::kF32, before_rounding);
  for (const Value* result : wide.outputs()) widening.wide_results.insert(result);
  return replace_through_casts(root, patch, wide);
}

}  // namespace

Steps widening_steps(const StageContext& context) {
  const auto widening = std::make_shared<Widening>();
  const auto is_needed = [widening] { return widening->type != DType::kUnknown; };
  const Rule rule{"widen-half-precision",
                  "a node of a float16 or bfloat16 model computes in float32, for the kernels",
                  {},
                  [widening](const Node& root, Patch& patch) { return widen(root, patch, *widening); },
                  RuleKind::kLowering,
                  /*may_grow_file=*/true};
  // A formula's constants were rounded to 16 bits, so it is recognised while it still has that type.
  const Rules formulas = concatenate({cleanup_rules(context), activation_rules(), norm_rules(), group_norm_rules()});
  return {{.action = [widening](Model& model) { widening->type = type_of_half_products(model.graph()); }},
          {.rules = formulas, .legality = Legality::kDecomposable, .is_needed = is_needed},
          {.rules = {rule}, .legality = Legality::kDecomposable, .is_needed = is_needed}};
}

}  // namespace cleave
