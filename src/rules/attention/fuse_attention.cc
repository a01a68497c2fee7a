// Attention, from its two matrix products and the Softmax between them.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "analysis/view.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"
#include "rules/attention/scores.h"

namespace cleave {
namespace {

// A matrix operand's shape as [batch, heads, rows, columns]. `merged_heads` is for rank 3. With rank 5, the
// second axis counts windows, which join the batch.
Shape with_heads(const Value& operand, int64_t merged_heads) {
  const Shape& shape = operand.shape();
  if (shape.size() == 2) return {1, 1, shape[0], shape[1]};
  if (shape.size() == 4) return shape;
  if (shape.size() == 5) return {shape[0] * shape[1], shape[2], shape[3], shape[4]};
  const auto batch = exact_div(shape[0], merged_heads);
  if (!batch) throw_decline("{} does not hold {} heads", operand.type(), merged_heads);
  return {*batch, merged_heads, shape[1], shape[2]};
}

// A mask for scores of this shape, as one for [batch, heads, queries, keys].
Value* add_mask(Patch& patch, Value* mask, const Shape& scores, int64_t heads) {
  if (mask == nullptr) return nullptr;
  const auto rank = std::ssize(scores);
  if (mask->rank() > rank) throw_decline("the mask {} has more axes than the scores", mask->type());
  if (rank >= 4 && mask->rank() >= 3 && mask->dim(-3) != 1 && heads == 1)
    throw_decline("the mask {} has more heads than the scores", mask->type());
  if (rank == 5 && mask->rank() >= 4) {
    const Shape own{mask->rank() == 5 ? mask->dim(0) : 1, mask->dim(-4)};
    if (own != Shape{1, 1} && own != Shape{scores[0], scores[1]})
      throw_decline("the mask {} differs along only one of the batch and the windows", mask->type());
  }
  const bool has_heads_in_batch = rank == 3 && mask->rank() == 3 && mask->dim(0) != 1;
  if (!has_heads_in_batch && mask->rank() != 5) return mask;
  Value* split = add_reshape(patch, mask, with_heads(*mask, heads));
  if (split == nullptr) throw_decline("the mask {} cannot be split into {} heads", mask->type(), heads);
  return split;
}

// Axes can be merged or taken apart only if no operand broadcasts along them.
bool have_equal_leading_axes(const Node& scores, const Node& weighting, int64_t count) {
  if (!weighting.output()->has_rank(weighting.input(1)->rank())) return false;
  const auto leading = [&](const Value* value) { return std::span(value->shape()).first(count); };
  return std::ranges::all_of(Values{scores.input(0), scores.input(1), weighting.input(1)}, [&](const Value* operand) {
    return std::ranges::equal(leading(operand), leading(weighting.output()));
  });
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

  const Shape& masked = scores.split_heads > 0 ? query_shape : queries->shape();
  const Values inputs{query.tensor, key.tensor, value.tensor, add_mask(patch, scores.bias, masked, query.count),
                      add_mask(patch, scores.keep, masked, query.count)};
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
  Value* probabilities = root.input(0);
  const Node* merge = probabilities->produced_by(op::Reshape);
  if (merge != nullptr && splits_heads_from_batch(*probabilities, *merge->input(0))) {
    patch.consume(*merge);
    probabilities = merge->input(0);
  }
  m::Any logits;
  m::Op softmax{op::Softmax};
  const m::Pattern weights = softmax(logits);
  const bool zeroes_rows = patch.match(probabilities, m::Where(m::IsNaN(weights), 0.0, weights));
  if ((!zeroes_rows && !patch.match(probabilities, weights)) || !comes_from_product(logits)) return no_match();

  if (logits->dtype() != DType::kF32) return decline("it computes in {}, not f32", logits->dtype());
  if (softmax->get(attr::kAxis) != logits->rank() - 1) return decline("the Softmax is not over the last axis");
  const Scores scores = read_scores(patch, logits);
  const int64_t rank = root.input(0)->rank();
  for (const Value* operand : {scores.product->input(0), scores.product->input(1), root.input(1)}) {
    if (is_dequantised(operand)) return decline("an operand is quantised");
    if (operand->rank() != rank || rank < 2 || rank > 5) {
      return decline("an operand is {}, but all must have the scores' rank, from 2 to 5", operand->type());
    }
  }
  if (rank == 5 && !have_equal_leading_axes(*scores.product, root, 2))
    return decline("the operands broadcast along the batch or the windows");
  if ((scores.split_heads > 0) != (probabilities != root.input(0)))
    return decline("the heads are not taken apart and merged again");
  if (scores.split_heads > 0) {
    if (!have_same_shape(scores.product->output(), root.input(0)) || logits->dim(1) != scores.split_heads ||
        !have_equal_leading_axes(*scores.product, root, 1)) {
      return decline("the operands or the masks broadcast along the batch or the heads");
    }
    return fuse_with_heads(root, patch, scores, zeroes_rows, scores.split_heads);
  }

  if (!kSplitsBatch) return fuse_with_heads(root, patch, scores, zeroes_rows, 1);
  const int64_t merged_heads = rank == 3 ? heads_merged_into_batch(scores.product->input(0)) : 1;
  return merged_heads > 1 ? fuse_with_heads(root, patch, scores, zeroes_rows, merged_heads) : no_match();
}

// v @ Transpose(Softmax(scores))  =>  Transpose(Softmax(scores) @ Transpose(v))
Outcome put_attention_weights_first(const Node& root, Patch& patch) {
  m::Any values, logits;
  m::Op turned{op::Transpose}, softmax{op::Softmax};
  if (!patch.match(root, m::MatMul(values, turned(softmax(logits)))) || !comes_from_product(logits)) return no_match();
  const int64_t rank = logits->rank();
  if (rank < 2 || !values->has_rank(rank) || softmax->get(attr::kAxis) != rank - 1) return no_match();
  Ints swap = iota(0, rank);
  std::swap(swap[rank - 2], swap[rank - 1]);
  if (turned->get_or(attr::kPerm, {}) != swap) return no_match();
  if (is_dequantised(values)) return decline("an operand is quantised");
  constexpr double kMostValuesForEachWeight = 8;
  if (logits->dtype() != DType::kF32 ||
      typical_count(values->shape()) > kMostValuesForEachWeight * typical_count(logits->shape())) {
    return decline("it is not in f32, or moving the values would cost more than the fusion saves");
  }
  const Expr weights(patch, patch.add_like(*softmax, {logits}).output());
  return patch.replace(root, transpose_matrices(matmul(weights, transpose_matrices({patch, values}))));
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

Rule put_attention_weights_first_rule() {
  return {"put-attention-weights-first",
          "attention whose channels come before its tokens takes the form that is fused",
          {&op::MatMul},
          put_attention_weights_first,
          RuleKind::kLowering};
}

Rules attention_rules() {
  return {split_packed_heads_rule(), fuse_rotary_rule(), fuse_attention_rule(), pack_projections_rule()};
}

}  // namespace cleave
