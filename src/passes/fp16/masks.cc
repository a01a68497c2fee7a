#include "passes/fp16/masks.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ir/model.h"
#include "ops/attention.h"
#include "passes/fp16/ranges.h"

namespace cleave {
namespace {

// The elements of a float32 constant, or the one that a ConstantOfShape repeats.
const Tensor* elements_of(const Value* value) {
  if (value == nullptr || value->dtype() != DType::kF32) return nullptr;
  const Node* fill = value->produced_by(op::ConstantOfShape);
  return fill != nullptr && fill->has(attr::kValue) ? &fill->get(attr::kValue) : value->constant();
}

bool ends_mask(const Use& use) {
  const Node& node = *use.user;
  if (is_one_of(node, {&op::ScaledAttention, &op::Attention})) return use.index == kScoreBias;
  return is_one_of(node, {&op::Softmax, &op::Equal, &op::Shape});
}

bool carries_mask(const Use& use) {
  const Node& node = *use.user;
  if (is_one_of(node, {&op::Sub, &op::Div})) return use.index == 0;
  if (node.is(op::Gemm)) return use.index == 2;
  if (node.is(op::Cast)) return node.output()->dtype() == DType::kF32;
  return node.has(kReshapes) ||
         is_one_of(node, {&op::Add, &op::Mul, &op::Where, &op::Min, &op::Max, &op::Clip, &op::Expand, &op::Tile,
                          &op::Transpose, &op::Slice, &op::Gather, &op::Concat, &op::Pad, &op::Trilu, &op::ScatterND});
}

// Empty unless the value is the start of a mask.
std::unordered_set<const Value*> follow_mask(const Value* start) {
  if (elements_of(start) == nullptr) return {};
  std::unordered_set<const Value*> reached{start};
  for (std::vector<const Value*> pending{start}; !pending.empty();) {
    const Value* value = pending.back();
    pending.pop_back();
    for (const Use& use : value->uses()) {
      if (ends_mask(use)) continue;
      if (!carries_mask(use)) return {};
      if (reached.insert(use.user->output()).second) pending.push_back(use.user->output());
    }
  }
  const Magnitudes magnitudes = magnitudes_of(*elements_of(start));
  if (magnitudes.largest == magnitudes.largest_unmasked) return {};
  return reached;
}

bool is_below_clamp(double element) { return std::isfinite(element) && element < kClampedMask; }

std::optional<Tensor> clamped(const Value* value) {
  if (follow_mask(value).empty()) return std::nullopt;
  std::vector<double> elements = elements_of(value)->to_doubles();
  if (std::ranges::none_of(elements, is_below_clamp)) return std::nullopt;
  std::ranges::replace_if(elements, is_below_clamp, kClampedMask);
  return Tensor::of_doubles(DType::kF32, elements_of(value)->shape(), elements);
}

Outcome clamp_mask(const Node& root, Patch& patch) {
  if (!root.subgraphs().empty() || root.output()->dtype() == DType::kUnknown) return no_match();
  Attributes attributes = root.attributes();
  if (root.is(op::ScaledAttention) && is_below_clamp(attributes.get(attr::kFill)))
    attributes.set({attr::kFill, kClampedMask});
  if (root.is(op::ConstantOfShape)) {
    if (const auto fill = clamped(root.output())) attributes.set({attr::kValue, *fill});
  }
  Values inputs = root.inputs();
  for (Value*& input : inputs) {
    if (input == nullptr || input->constant() == nullptr) continue;
    if (const auto mask = clamped(input)) input = patch.constant(*mask);
  }
  if (inputs == root.inputs() && attributes == root.attributes()) return no_match();
  return patch.replace(root, patch.add_node({root.op(), inputs, attributes, root.output_count()}).outputs());
}

}  // namespace

Rule clamp_mask_rule() {
  return {
      "clamp-mask",          "with --precision fp16, an attention mask is raised to what fp16 holds", {}, clamp_mask,
      RuleKind::kLowering,
      /*may_grow_file=*/true};
}

std::unordered_set<const Value*> masked_values(const Model& model) {
  std::unordered_set<const Value*> masked;
  for (const Value* constant : constants_of(model.graph())) masked.merge(follow_mask(constant));
  for_each_node(model.graph(), [&](const Node& node) {
    if (node.is(op::ConstantOfShape)) masked.merge(follow_mask(node.output()));
  });
  return masked;
}

}  // namespace cleave
