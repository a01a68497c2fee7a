// Attention, rotary embeddings and the norms of transformer blocks, onto their kernels.
#include "analysis/pieces.h"
#include "ops/attention.h"
#include "ops/cpu_attributes.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

// Columns from `offset` on of a wider tensor.
struct Columns {
  Value* tensor;
  int64_t offset;
};

// The kernels read a piece of a packed projection where it lies, so the Split need not copy it.
Columns in_place(Value* tensor) {
  const bool is_split = tensor->produced_by(op::Split) != nullptr && tensor->rank() == 3;
  const auto piece = is_split ? piece_of(tensor, 2) : std::nullopt;
  return piece && piece->begin.is_constant() ? Columns{piece->whole, piece->begin.value()} : Columns{tensor, 0};
}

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
  const Attributes layout{{attr::kHeadSize, head_size_of(*root.input(kKey), kv_heads)},
                          {attr::kValueSize, head_size_of(*root.input(kValue), kv_heads)},
                          {attr::kOffsets, offsets}};
  return patch.replace(root, patch.add(op::PackedAttention, inputs, root.attributes().with(layout)));
}

// Rotary(Split(packed))  =>  ai.cleave.Rotary(packed)
Outcome lower_rotary(const Node& root, Patch& patch) {
  if (root.output()->dtype() != DType::kF32) return decline("it computes in {}, not f32", root.output()->dtype());
  const Columns x = in_place(root.input(0));
  const int64_t heads = root.get(attr::kHeads);
  const Attributes attributes{
      {attr::kHeads, heads}, {attr::kHeadSize, head_size_of(*root.input(0), heads)}, {attr::kOffsets, Ints{x.offset}}};
  return patch.replace(root, patch.add(op::PackedRotary, {x.tensor, root.input(1), root.input(2)}, attributes));
}

// LayerNormalization or RMSNormalization over the last axis  =>  ai.cleave.LayerNorm
Outcome lower_layer_norm(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (x->dtype() != DType::kF32 || root.output()->dtype() != DType::kF32)
    return decline("it computes in {}, not f32", x->dtype());
  if (root.get(attr::kAxis) != x->rank() - 1) return decline("it normalises more than the last axis");
  if (!root.uses_only_first_output()) return decline("its statistics are used");
  for (const Value* vector : {root.input(1), root.input(2)}) {
    if (vector != nullptr && vector->shape() != Shape{x->dim(-1)})
      return decline("{} is not one entry for each column", vector->type());
  }
  const Attributes attributes{{attr::kEpsilon, root.get(attr::kEpsilon)},
                              {attr::kCentre, root.is(op::LayerNormalization)}};
  return patch.replace(root, patch.add(op::LayerNorm, root.inputs(), attributes));
}

// ai.cleave.LayerNorm(a + b)  =>  ai.cleave.LayerNorm(a, residual b), which also gives the sum if others read it
Outcome fold_residual_into_layer_norm(const Node& root, Patch& patch) {
  const Node* sum = root.input(0)->produced_by(op::Add);
  if (sum == nullptr || root.input(3) != nullptr || &sum->graph() != &root.graph()) return no_match();
  if (!have_same_shape(sum->input(0), sum->input(1))) return decline("the sum may broadcast");
  const bool gives_sum = !sum->output()->has_one_use();
  const Node& norm = patch.add_node({op::LayerNorm,
                                     {sum->input(0), root.input(1), root.input(2), sum->input(1)},
                                     root.attributes().with({{attr::kOutputSum, gives_sum}}),
                                     gives_sum ? 2U : 1U});
  if (gives_sum) patch.replace(sum->output(), norm.output(1));
  return patch.replace(root, norm.output());
}

}  // namespace

Rules transformer_rules() {
  return {
      {"lower-attention",
       "attention runs on the tiled kernel",
       {&op::ScaledAttention},
       lower_attention,
       RuleKind::kLowering},
      {"lower-rotary", "a rotary embedding runs on its kernel", {&op::Rotary}, lower_rotary, RuleKind::kLowering},
      {"lower-layer-norm",
       "LayerNorm and RMS norm run on their kernel",
       {&op::LayerNormalization, &op::RMSNormalization},
       lower_layer_norm,
       RuleKind::kLowering},
  };
}

Rules residual_norm_rules() {
  return {{"fold-residual-into-layer-norm",
           "a sum that no product took in joins the norm after it",
           {&op::LayerNorm},
           fold_residual_into_layer_norm}};
}

}  // namespace cleave
