// Attention, from its two matrix products and the Softmax between them.
#include <cmath>

#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "ops/attention.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"
#include "rules/attention/scores.h"

namespace cleave {
namespace {

// A matrix operand's shape as [batch, heads, rows, columns]. `merged_heads` is for rank 3.
Shape with_heads(const Value& operand, int64_t merged_heads) {
  const Shape& shape = operand.shape();
  if (shape.size() == 2) return {1, 1, shape[0], shape[1]};
  if (shape.size() == 4) return shape;
  const auto batch = exact_div(shape[0], merged_heads);
  if (!batch) throw_decline("{} does not hold {} heads", operand.type(), merged_heads);
  return {*batch, merged_heads, shape[1], shape[2]};
}

// A mask for scores of this rank, as one for [batch, heads, queries, keys].
Value* add_mask(Patch& patch, Value* mask, int64_t rank, int64_t heads) {
  if (mask == nullptr) return nullptr;
  if (mask->rank() > rank) throw_decline("the mask {} has more axes than the scores", mask->type());
  if (rank == 4 && mask->rank() >= 3 && mask->dim(-3) != 1 && heads == 1)
    throw_decline("the mask {} has more heads than the scores", mask->type());
  if (rank != 3 || mask->rank() != 3 || mask->dim(0) == 1) return mask;
  Value* split = add_reshape(patch, mask, with_heads(*mask, heads));
  if (split == nullptr) throw_decline("the mask {} cannot be split into {} heads", mask->type(), heads);
  return split;
}

Outcome fuse_with_heads(const Node& root, Patch& patch, const Scores& scores, bool zeroes_rows, int64_t merged_heads) {
  Value* queries = scores.product->input(0);
  Value* keys = scores.product->input(1);
  Value* values = root.input(1);
  const Shape query_shape = with_heads(*queries, merged_heads);
  HeadSearch key_search{with_heads(*keys, merged_heads), {0, 1, 3, 2}, /*passes_scales=*/true, /*passes_repeats=*/true};
  HeadSearch value_search{.shape = with_heads(*values, merged_heads), .passes_repeats = true};
  for (const Dim size :
       {query_shape[1], query_shape[3], key_search.shape[1], value_search.shape[1], value_search.shape[3]}) {
    if (!size.is_constant() || size == 0) return decline("the number or size of the heads, {}, is not fixed", size);
  }

  const Heads query = find_heads(patch, queries, {.shape = query_shape, .passes_scales = true});
  Heads key = find_heads(patch, keys, key_search);
  Heads value = find_heads(patch, values, value_search);
  if (key.count != value.count) {
    key_search.passes_repeats = value_search.passes_repeats = false;
    key = find_heads(patch, keys, key_search);
    value = find_heads(patch, values, value_search);
  }
  if (key.count != value.count || query.count % key.count != 0) {
    return decline("queries, keys and values have {}, {} and {} heads", query.count, key.count, value.count);
  }
  const auto scale = static_cast<float>(scores.scale * query.scale * key.scale);
  if (!std::isnormal(scale)) return decline("the scale is out of range");

  const Values inputs{query.tensor, key.tensor, value.tensor,
                      add_mask(patch, scores.bias, queries->rank(), query.count),
                      add_mask(patch, scores.keep, queries->rank(), query.count)};
  const Attributes attributes{{attr::kHeads, query.count},
                              {attr::kKvHeads, key.count},
                              {attr::kScale, scale},
                              {attr::kFill, scores.fill},
                              {attr::kZeroUndefinedRows, zeroes_rows}};
  return replace_by_heads(patch, root.output(), patch.add(op::ScaledAttention, inputs, attributes), query.count);
}

// Softmax(scale * q @ k^T + masks) @ v  =>  ScaledAttention(q, k, v, masks)
//
// Operands of rank 3 may have batch times heads as their first axis. Taking that apart saves the transposes, but it
// also works as a plain batch.
template <bool kSplitsBatch>
Outcome fuse_attention(const Node& root, Patch& patch) {
  m::Any logits;
  m::Op softmax{op::Softmax};
  const m::Pattern weights = softmax(logits);
  const bool zeroes_rows = patch.match(root.input(0), m::Where(m::IsNaN(weights), 0.0, weights));
  if ((!zeroes_rows && !patch.match(root.input(0), weights)) || !comes_from_product(logits)) return no_match();

  if (logits->dtype() != DType::kF32) return decline("it computes in {}, not f32", logits->dtype());
  if (softmax->get(attr::kAxis) != logits->rank() - 1) return decline("the Softmax is not over the last axis");
  const Scores scores = read_scores(patch, logits);
  const int64_t rank = logits->rank();
  for (const Value* operand : {scores.product->input(0), scores.product->input(1), root.input(1)}) {
    if (is_dequantised(operand)) return decline("an operand is quantised");
    if (operand->rank() != rank || rank < 2 || rank > 4) {
      return decline("an operand is {}, but all must have the scores' rank, from 2 to 4", operand->type());
    }
  }

  if (!kSplitsBatch) return fuse_with_heads(root, patch, scores, zeroes_rows, 1);
  const int64_t merged_heads = rank == 3 ? heads_merged_into_batch(scores.product->input(0)) : 1;
  return merged_heads > 1 ? fuse_with_heads(root, patch, scores, zeroes_rows, merged_heads) : no_match();
}

}  // namespace

Rule fuse_attention_rule() {
  return {.name = "fuse-attention",
          .summary = "two products with a Softmax between them are attention",
          .roots = {&op::MatMul},
          .apply = fuse_attention<true>,
          .kind = RuleKind::kFusion,
          .fallback = fuse_attention<false>};
}

Rules attention_rules() {
  return {split_packed_heads_rule(), fuse_rotary_rule(), fuse_attention_rule(), pack_projections_rule()};
}

}  // namespace cleave
