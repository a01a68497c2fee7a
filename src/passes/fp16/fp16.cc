#include "passes/fp16/fp16.h"

#include <algorithm>

#include "passes/fp16/fewest_casts.h"
#include "passes/fp16/masks.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

Value* add_cast(Patch& patch, Value* value, DType type, const Node& reader) {
  if (const Tensor* tensor = value->constant()) return patch.constant(converted(*tensor, type));
  const Node* widening = value->produced_by(op::Cast);
  if (type == DType::kF16 && widening != nullptr && widening->input(0)->dtype() == type) return widening->input(0);
  for (const Use& use : value->uses()) {
    const bool is_twin = use.user->is(op::Cast) && use.user->output()->dtype() == type;
    if (is_twin && use.user != &reader && Graph::is_visible_at(*use.user->output(), reader)) return use.user->output();
  }
  return patch.add(op::Cast, {value}, {{attr::kTo, type}});
}

// The same node computing in another type, between Casts.
Outcome change_type(const Node& root, Patch& patch, DType from, DType to) {
  Values inputs = root.inputs();
  const size_t operands = root.is(op::Resize) ? 1 : inputs.size();
  std::unordered_map<Value*, Value*> casts;
  for (Value*& input : std::span(inputs).first(operands)) {
    if (input == nullptr || input->dtype() != from) continue;
    if (!casts.contains(input)) casts[input] = add_cast(patch, input, to, root);
    input = casts[input];
  }
  NodeSpec spec{root.op(), inputs, root.attributes(), root.output_count()};
  if (root.is(op::Cast) && root.output()->dtype() == from) spec.attributes.set({attr::kTo, to});
  if (root.is(op::ConstantOfShape) && root.output()->dtype() == from) {
    const Tensor fill =
        spec.attributes.has(attr::kValue) ? spec.attributes.get(attr::kValue) : Tensor::filled(from, {1}, 0);
    spec.attributes.set({attr::kValue, converted(fill, to)});
  }
  for (const Value* output : root.outputs()) {
    if (output->is_omitted()) spec.omitted_outputs.push_back(output->output_index());
  }
  const Node& changed = patch.add_node(std::move(spec));
  for (size_t i = 0; i < root.output_count(); ++i) {
    Value* old_result = root.output(i);
    if (old_result->is_omitted() || old_result->uses().empty()) continue;
    const bool is_same = changed.output(i)->dtype() == old_result->dtype();
    patch.replace(old_result,
                  is_same ? changed.output(i) : patch.add(op::Cast, {changed.output(i)}, {{attr::kTo, from}}));
  }
  return {Outcome::kRewritten};
}

Outcome round_after(const Node& root, Patch& patch) {
  const auto is_half = [](const Value* value) { return value != nullptr && value->dtype() == DType::kF16; };
  const auto is_tensor = [](const Value* value) { return value == nullptr || value->type().container.empty(); };
  const bool has_only_tensors =
      std::ranges::all_of(root.inputs(), is_tensor) && std::ranges::all_of(root.outputs(), is_tensor);
  if (root.is(op::Cast) || !root.subgraphs().empty() || !has_only_tensors || !is_half(root.output())) return no_match();
  const size_t operands = root.is(op::Resize) ? 1 : root.inputs().size();
  if (std::ranges::none_of(std::span(root.inputs()).first(operands), is_half)) return no_match();
  if (root.has(attr::kOutputDtype) || root.has(attr::kDtype)) return no_match();
  return change_type(root, patch, DType::kF16, DType::kF32);
}

}  // namespace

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

void round_after_each_fp16_node(Rewriter& rewriter) {
  rewriter.run({{"round-after", "an fp16 node computes in fp32 and rounds", {}, round_after, RuleKind::kLowering}},
               Legality::kForced);
}

}  // namespace cleave
