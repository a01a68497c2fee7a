#include "passes/fp16/fp16.h"

#include <algorithm>

#include "passes/fp16/fewest_casts.h"
#include "passes/fp16/lossy_sums.h"
#include "passes/fp16/masks.h"
#include "passes/retyping.h"
#include "tensor/recipes.h"

namespace cleave {

Fp16Plan plan_fp16(const Graph& graph, Reasons reasons) {
  std::unordered_set<const Node*> chosen = choose_fp16_nodes(graph, reasons);
  for_each_node(graph, [&](const Node& node) {
    if (!node.is(op::Cast)) reasons.try_emplace(&node, chosen.contains(&node) ? "" : "fp16 would need more Casts");
  });
  Fp16Plan plan{std::move(chosen)};
  for_each_node(graph, [&](const Node& node) {
    const auto reason = reasons.find(&node);
    if (reason == reasons.end() || reason->second.empty() || float_results(node).empty()) return;
    plan.kept.push_back({node.describe(), std::string(reason->second)});
    if (reason->second == kLossySums) plan.narrow_weights.insert(&node);
  });
  return plan;
}

Rule use_fp16_rule(std::shared_ptr<Fp16Plan> plan) {
  const auto apply = [plan = std::move(plan)](const Node& root, Patch& patch) {
    return plan->nodes.erase(&root) > 0 ? change_type(root, patch, DType::kF32, DType::kF16) : no_match();
  };
  return {"use-fp16",
          "with --precision fp16, a node computes in half precision",
          {},
          apply,
          RuleKind::kQuantisation,
          /*may_grow_file=*/true};
}

// Layer(x, weights)  =>  Layer(x, Cast(the weights in fp16)). A runtime widens them once, when it loads the file.
Rule store_weights_in_fp16_rule(std::shared_ptr<Fp16Plan> plan) {
  const auto apply = [plan = std::move(plan)](const Node& root, Patch& patch) {
    Values inputs = root.inputs();
    const Tensor* weights = inputs[1]->constant();
    if (plan->narrow_weights.erase(&root) == 0 || weights == nullptr || weights->is_small()) return no_match();
    const auto will_let_go = [&](const Use& use) {
      return use.user == &root || plan->narrow_weights.contains(use.user) || plan->nodes.contains(use.user);
    };
    if (!std::ranges::all_of(inputs[1]->uses(), will_let_go)) return decline("another node needs the weights in fp32");
    inputs[1] = patch.add(op::Cast, {patch.constant(converted(*weights, DType::kF16))}, {{attr::kTo, DType::kF32}});
    return patch.replace(root, patch.add_like(root, inputs).output());
  };
  return {"store-weights-in-fp16",
          "with --precision fp16, a layer that must add up in fp32 still stores its weights in half precision",
          {&op::Conv, &op::ConvTranspose, &op::Gemm, &op::MatMul},
          apply,
          RuleKind::kQuantisation,
          /*may_grow_file=*/true};
}

void round_after_each_node(Rewriter& rewriter, DType type) {
  const auto round_after = [type](const Node& root, Patch& patch) {
    return computes_in(root, type) ? change_type(root, patch, type, DType::kF32) : no_match();
  };
  rewriter.run({{"round-after", "a 16-bit node computes in fp32 and rounds", {}, round_after, RuleKind::kLowering}},
               Legality::kForced);
}

}  // namespace cleave
