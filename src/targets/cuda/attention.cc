// Attention becomes MultiHeadAttention, on packed projections where it can.
#include "ops/attention.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "passes/fp16/ranges.h"
#include "targets/contrib/contrib.h"
#include "targets/contrib/transformers.h"
#include "targets/cuda/families.h"
#include "targets/cuda/support.h"
#include "tensor/recipes.h"

namespace cleave::cuda {
namespace {

// The last axis goes from [tensors, heads, size] to [heads, tensors, size].
Tensor interleaved(const Tensor& weights, int64_t tensors, int64_t heads) {
  const int64_t width = weights.shape().back();
  const Tensor by_head = weights.reshaped({weights.count() / width, tensors, heads, width / tensors / heads});
  return transposed(by_head, {0, 2, 1, 3}).reshaped(weights.shape());
}

// If the pieces are all of Split(x @ weights + bias), in order: that product as [batch, tokens, heads, pieces, size].
Value* add_packed_projection(Patch& patch, const Values& pieces, int64_t heads) {
  const Node* split = pieces.front()->produced_by(op::Split);
  if (split == nullptr || split->outputs() != pieces || split->get(attr::kAxis) != 2) return nullptr;
  for (const Value* piece : pieces) {
    if (!piece->has_one_use() || !have_same_shape(piece, pieces.front())) return nullptr;
  }
  const std::optional<Projection> projection = contrib::projection_of(split->input(0));
  if (!projection) return nullptr;
  const auto count = std::ssize(pieces);
  Value* packed = contrib::add_projection(patch, *projection,
                                          [&](const Tensor& weights) { return interleaved(weights, count, heads); });
  return patch.add(op::Reshape, {packed, patch.ints({0, 0, heads, count, head_size_of(*pieces.front(), heads)})});
}

// Adds hidden keys up to a multiple of kKeyAlignment. A bias of -inf gives them no weight, even in a wholly masked row.
void pad_keys(Patch& patch, Values& inputs) {
  const Expr count = Expr(patch, inputs[kKey]).size(1);
  const Expr aligned = (count + (kKeyAlignment - 1)) / kKeyAlignment * kKeyAlignment;
  for (const AttentionInput input : {kKey, kValue}) inputs[input] = pad_to({patch, inputs[input]}, 1, aligned, 0);
  inputs.back() = pad_to({patch, inputs.back()}, 3, aligned, -HUGE_VAL);
}

// query * factor. The factor goes into the weights of the query's projection, if it has one.
Value* add_scaled(Patch& patch, Value* query, const std::optional<Projection>& projection, double factor) {
  if (!projection) return Expr(patch, query) * factor;
  return contrib::add_projection(patch, *projection, [&](const Tensor& weights) {
    const Tensor scaled = multiplied(weights, Tensor::scalar(DType::kF64, factor));
    if (!is_finite(scaled)) throw_decline("the query's weights would overflow with the scale in them");
    return scaled;
  });
}

// No finite element is below this. It is -inf where that cannot be seen within so many steps.
double lowest_finite_element(const Value* value, int steps = 8) {
  if (const Tensor* tensor = value->constant()) {
    double lowest = 0;
    for (const double element : tensor->to_doubles())
      lowest = std::isfinite(element) ? std::min(lowest, element) : lowest;
    return lowest;
  }
  const Node* node = value->producer();
  if (node == nullptr || steps == 0) return -HUGE_VAL;
  const auto of_input = [&](size_t index) { return lowest_finite_element(node->input(index), steps - 1); };
  if (node->has(kReshapes) || is_one_of(*node, {&op::Expand, &op::Gather, &op::Slice, &op::Tile, &op::Transpose}))
    return of_input(0);
  if (node->is(op::Add)) return of_input(0) + of_input(1);
  return node->is(op::Where) ? std::min(of_input(1), of_input(2)) : -HUGE_VAL;
}

// The memory-efficient kernel multiplies scores by log2(e), so the lowest floats overflow, and a row of nothing else
// gives NaN. This brings them closer to 0. They keep their order, and still swallow any score.
Value* add_bounded_bias(Patch& patch, Value* bias) {
  constexpr double kLowest = -1e30;
  if (bias->dtype() != DType::kF32 || lowest_finite_element(bias) >= kLowest) return bias;
  const Expr given(patch, bias);
  return apply(op::Max, given, given * 0.5 + kLowest / 2);
}

// Zeros for the queries, keys and values where the kernel needs a bias, and otherwise null.
Value* add_bias_for_wide_heads(Patch& patch, const Node& attention) {
  const int64_t heads = attention.get(attr::kHeads);
  const int64_t key_size = head_size_of(*attention.input(kKey), heads);
  const int64_t value_size = head_size_of(*attention.input(kValue), heads);
  if (fits_one_block(heads, key_size) && fits_one_block(heads, value_size)) return nullptr;
  return patch.constant(Tensor::filled(attention.output()->dtype(), {heads * (2 * key_size + value_size)}, 0));
}

Value* add_rows(Patch& patch, Value* tensor) { return tensor->rank() == 4 ? add_tokens_first(patch, tensor) : tensor; }

// ScaledAttention  =>  MultiHeadAttention. With `may_pack`, it reads Q, K and V, or else K and V, from one product.
Outcome use_multi_head_attention(bool may_pack, const Node& root, Patch& patch) {
  contrib::require_matching_operands(root);
  const int64_t heads = root.get(attr::kHeads);
  const double usual_scale = 1 / std::sqrt(head_size_of(*root.input(kQuery), heads));
  const auto add_attention = [&](const Values& inputs, double scale) -> const Node& {
    const Attributes attributes{{attr::kNumHeads, heads}, {attr::kScale, scale}};
    return contrib::add_contrib(patch, "MultiHeadAttention", inputs, attributes, {root.output()->type()});
  };
  const double scale = root.get(attr::kScale);
  // A mask is sized from the unpacked tensors, which would keep them alive.
  const bool is_masked = root.input(kScoreBias) != nullptr || root.input(kScoreKeep) != nullptr;
  if (is_masked && root.get(attr::kZeroUndefinedRows))
    return decline("the kernel does not give zeros for wholly masked rows");
  const bool packs = may_pack && !is_masked;
  Values inputs{root.input(kQuery), root.input(kKey), root.input(kValue)};
  if (Value* all = packs ? add_packed_projection(patch, inputs, heads) : nullptr)
    return patch.replace(root, contrib::within(why_not, add_attention({all}, scale)).output());

  // Before anything new reads the query.
  const std::optional<Projection> projection = contrib::projection_of(root.input(kQuery));
  if (Value* two = packs ? add_packed_projection(patch, {inputs[kKey], inputs[kValue]}, heads) : nullptr)
    inputs = {inputs[kQuery], two};
  for (Value*& input : inputs) input = add_rows(patch, input);
  if (inputs.size() == 3) inputs.push_back(add_bias_for_wide_heads(patch, root));
  if (is_masked)
    inputs.insert(inputs.end(), {nullptr, add_bounded_bias(patch, contrib::add_attention_bias(patch, root))});

  const Node* attention = &add_attention(inputs, scale);
  if (!why_not(*attention).empty() && is_masked) {
    pad_keys(patch, inputs);
    attention = &add_attention(inputs, scale);
  } else if (!why_not(*attention).empty()) {
    inputs[kQuery] = add_scaled(patch, inputs[kQuery], projection, scale / usual_scale);
    attention = &add_attention(inputs, usual_scale);
  }
  return patch.replace(root, contrib::within(why_not, *attention).output());
}

// In fp16 a finite mask swallows the scores of a wholly masked row only in an Add of its own. The kernel adds in fp32.
Rule unless_a_mask_must_swallow_scores(Rule rule) {
  rule.apply = [apply = rule.apply](const Node& root, Patch& patch) {
    Outcome outcome = apply(root, patch);
    if (outcome.kind != Outcome::kRewritten || root.output()->dtype() != DType::kF16) return outcome;
    const Value* bias = root.input(kScoreBias);
    const bool fills = root.input(kScoreKeep) != nullptr && std::isfinite(root.get(attr::kFill));
    const bool is_low = bias != nullptr && lowest_finite_element(bias) < kMaskedBelow;
    return fills || is_low ? decline("in fp16 the kernel would not keep a wholly masked row uniform") : outcome;
  };
  return rule;
}

// Attention whose heads share keys  =>  the same on a copy of the keys and the values for each head
Outcome repeat_shared_heads(const Node& root, Patch& patch) {
  const int64_t heads = root.get(attr::kHeads);
  const int64_t kv_heads = root.get(attr::kKvHeads);
  if (kv_heads == heads) return no_match();
  Values inputs = root.inputs();
  for (const AttentionInput input : {kKey, kValue}) {
    if (inputs[input]->rank() == 4) return decline("a cache would be transposed and padded in every call");
    const int64_t size = head_size_of(*inputs[input], kv_heads);
    const Expr by_head = apply(op::Reshape, Expr(patch, inputs[input]), Ints{0, 0, kv_heads, size});
    inputs[input] = apply(op::Reshape, gather(by_head, 2, key_head_of_each_head(root)), Ints{0, 0, heads * size});
  }
  return patch.replace(root, patch.add(op::ScaledAttention, inputs, root.attributes().with({{attr::kKvHeads, heads}})));
}

}  // namespace

Rules attention_rules() {
  return {unless_a_mask_must_swallow_scores(contrib::zero_masked_rows_rule()),
          unless_a_mask_must_swallow_scores({"repeat-shared-heads",
                                             "for cuda, each head gets its own keys, as MultiHeadAttention needs",
                                             {&op::ScaledAttention},
                                             repeat_shared_heads,
                                             RuleKind::kLowering}),
          {"use-multi-head-attention",
           "for cuda, attention is MultiHeadAttention, with its projections packed by head",
           {&op::ScaledAttention},
           std::bind_front(use_multi_head_attention, /*may_pack=*/true),
           RuleKind::kLowering,
           /*may_grow_file=*/true,
           std::bind_front(use_multi_head_attention, /*may_pack=*/false)}};
}

}  // namespace cleave::cuda
