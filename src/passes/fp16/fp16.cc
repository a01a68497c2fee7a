#include "passes/fp16/fp16.h"

#include <algorithm>

#include "passes/fp16/fewest_casts.h"
#include "passes/fp16/masks.h"
#include "passes/retyping.h"

namespace cleave {

Fp16Plan plan_fp16(const Model& model, const RangeMeter& meter, const std::function<bool(const Node&)>& keeps_fp32) {
  const Graph& graph = model.graph();
  Reasons reasons = reasons_for_fp32(model, meter);
  for_each_node(graph, [&](const Node& node) {
    if (keeps_fp32 && keeps_fp32(node)) reasons[&node] = "it was asked for";
  });

  std::unordered_set<const Node*> chosen = choose_fp16_nodes(graph, reasons);
  for_each_node(graph, [&](const Node& node) {
    if (!node.is(op::Cast)) reasons.try_emplace(&node, chosen.contains(&node) ? "" : "fp16 would need more Casts");
  });
  std::vector<KeptInFp32> kept;
  for_each_node(graph, [&](const Node& node) {
    const auto reason = reasons.find(&node);
    if (reason != reasons.end() && !reason->second.empty() && !float_results(node).empty())
      kept.push_back({node.describe(), std::string(reason->second)});
  });
  return {std::move(chosen), std::move(kept)};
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

void round_after_each_node(Rewriter& rewriter, DType type) {
  const auto round_after = [type](const Node& root, Patch& patch) {
    return computes_in(root, type) ? change_type(root, patch, type, DType::kF32) : no_match();
  };
  rewriter.run({{"round-after", "a 16-bit node computes in fp32 and rounds", {}, round_after, RuleKind::kLowering}},
               Legality::kForced);
}

}  // namespace cleave
