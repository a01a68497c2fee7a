// Attention runs on its kernel.
#include "operators/attention/attention.h"
#include "ops/attention.h"
#include "rewrite/rule.h"
#include "targets/cpu/projections.h"

namespace cleave {
namespace {

// ScaledAttention(Split(packed))  =>  ai.cleave.Attention(packed, packed, packed)
Outcome lower_attention(const Node& root, Patch& patch) {
  if (root.output()->dtype() != DType::kF32) return decline("it computes in {}, not f32", root.output()->dtype());
  Values inputs;
  Ints offsets;
  for (const AttentionInput input : {kQuery, kKey, kValue}) {
    const Columns columns = in_place(root.input(input));
    inputs.push_back(columns.tensor);
    offsets.push_back(columns.offset);
  }
  Value* keep = root.input(kScoreKeep);
  inputs.push_back(root.input(kScoreBias));
  inputs.push_back(keep != nullptr ? patch.add(op::Cast, {keep}, {{attr::kTo, DType::kF32}}) : nullptr);
  const int64_t kv_heads = root.get(attr::kKvHeads);
  const Attributes layout{{abi::kHeadSize, head_size_of(*root.input(kKey), kv_heads)},
                          {abi::attention::kValueSize, head_size_of(*root.input(kValue), kv_heads)},
                          {abi::kOffsets, offsets}};
  return patch.replace(root, patch.add(op::PackedAttention, inputs, root.attributes().with(layout)));
}

}  // namespace

Rules attention_kernel_rules() {
  return {{"lower-attention",
           "attention runs on the tiled kernel",
           {&op::ScaledAttention},
           lower_attention,
           RuleKind::kLowering}};
}

}  // namespace cleave
