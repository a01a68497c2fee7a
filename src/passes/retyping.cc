#include "passes/retyping.h"

#include <algorithm>
#include <unordered_map>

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

}  // namespace

bool computes_in(const Node& node, DType type) {
  const auto has_type = [&](const Value* value) { return value != nullptr && value->dtype() == type; };
  const auto is_tensor = [](const Value* value) { return value == nullptr || value->type().container.empty(); };
  if (node.is(op::Cast) || !node.subgraphs().empty() || !has_type(node.output())) return false;
  if (!std::ranges::all_of(node.inputs(), is_tensor) || !std::ranges::all_of(node.outputs(), is_tensor)) return false;
  const size_t operands = node.is(op::Resize) ? 1 : node.inputs().size();
  return std::ranges::any_of(std::span(node.inputs()).first(operands), has_type) && !node.has(attr::kOutputDtype) &&
         !node.has(attr::kDtype);
}

const Node& add_in_type(const Node& root, Patch& patch, DType from, DType to,
                        const ConvertedAlready& converted_already) {
  Values inputs = root.inputs();
  const size_t operands = root.is(op::Resize) ? 1 : inputs.size();
  std::unordered_map<Value*, Value*> casts;
  for (Value*& input : std::span(inputs).first(operands)) {
    if (input == nullptr || input->dtype() != from) continue;
    if (converted_already) casts.try_emplace(input, converted_already(*input));
    if (casts[input] == nullptr) casts[input] = add_cast(patch, input, to, root);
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
  return patch.add_node(std::move(spec));
}

Outcome replace_through_casts(const Node& root, Patch& patch, const Node& changed) {
  for (size_t i = 0; i < root.output_count(); ++i) {
    Value* old_result = root.output(i);
    if (old_result->is_omitted() || old_result->uses().empty()) continue;
    const bool is_same = changed.output(i)->dtype() == old_result->dtype();
    patch.replace(old_result, is_same ? changed.output(i)
                                      : patch.add(op::Cast, {changed.output(i)}, {{attr::kTo, old_result->dtype()}}));
  }
  return {Outcome::kRewritten};
}

}  // namespace cleave
