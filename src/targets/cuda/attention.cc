// Attention becomes MultiHeadAttention, on packed projections where it can.
#include "ops/attention.h"

#include "targets/cuda/families.h"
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
  m::Any x;
  m::Constant weights, bias;
  m::Op product{op::MatMul};
  Value* whole = split->input(0);
  const bool has_bias = Patch::match_shared(whole, m::Add(product(x, weights), bias));
  if (!has_bias && !Patch::match_shared(whole, product(x, weights))) return nullptr;
  if (!whole->has_one_use() || !product->output()->has_one_use() || weights->rank() != 2) return nullptr;
  if (has_bias && bias->shape() != Shape{weights->dim(1)}) return nullptr;

  const auto count = std::ssize(pieces);
  Value* packed = patch.add(op::MatMul, {x, patch.constant(interleaved(weights.tensor(), count, heads))});
  if (has_bias) packed = patch.add(op::Add, {packed, patch.constant(interleaved(bias.tensor(), count, heads))});
  return patch.add(op::Reshape, {packed, patch.ints({0, 0, heads, count, head_size_of(*pieces.front(), heads)})});
}

// The kernel takes [batch or 1, heads or 1, queries, keys]. Null if there is no mask.
Value* add_attention_bias(Patch& patch, const Node& attention) {
  Value* bias = attention.input(kScoreBias);
  const DType dtype = attention.output()->dtype();
  if (Value* keep = attention.input(kScoreKeep)) {
    const float fill = attention.get(attr::kFill);
    // A wholly masked row stays uniform only if the fill's rounding swallows the scores that it is added to.
    constexpr double kLeastSpacing = 32;
    if (-fill * epsilon_of(dtype) < kLeastSpacing)
      throw_decline("masked scores are replaced by {}, which a bias cannot do", fill);
    bias = patch.add(op::Where, {keep, bias != nullptr ? bias : patch.scalar(dtype, 0), patch.scalar(dtype, fill)});
  }
  if (bias == nullptr) return nullptr;
  if (attention.get(attr::kZeroUndefinedRows)) throw_decline("the kernel does not give zeros for wholly masked rows");
  Value* query = attention.input(kQuery);
  Value* key = attention.input(kKey);
  if (bias->has_rank(4) && bias->dim(2) == token_count_of(*query) && bias->dim(3) == token_count_of(*key)) return bias;
  const auto tokens = [&](Value* tensor) {
    return patch.add(op::Unsqueeze, {add_token_count(patch, tensor), patch.ints({0})});
  };
  Value* shape = patch.add(op::Concat, {patch.ints({1, 1}), tokens(query), tokens(key)}, {{attr::kAxis, 0}});
  return patch.add(op::Expand, {bias, shape});
}

Outcome use_multi_head_attention(const Node& root, Patch& patch) {
  const int64_t heads = root.get(attr::kHeads);
  const Value* result = root.output();
  require_kernel_type(result);
  if (root.get(attr::kKvHeads) != heads) return decline("the kernel does not share keys between heads");
  // 0 would stand for the usual scale.
  if (root.get(attr::kScale) == 0) return decline("the scale is 0");
  Values inputs{root.input(kQuery), root.input(kKey), root.input(kValue)};
  for (const Value* input : inputs) {
    if (input->dim(0) != result->dim(0)) return decline("{} may broadcast along the batch", input->type());
  }
  if (token_count_of(*inputs[kQuery]) != result->dim(1)) return decline("the mask may broadcast the queries");
  if (provably_different(token_count_of(*inputs[kKey]), token_count_of(*inputs[kValue]))) {
    return decline("the mask broadcasts the keys");
  }

  // A mask is sized from the unpacked tensors, which would keep them alive.
  const bool may_pack = root.input(kScoreBias) == nullptr && root.input(kScoreKeep) == nullptr;
  Value* all = may_pack ? add_packed_projection(patch, inputs, heads) : nullptr;
  Value* two =
      may_pack && all == nullptr ? add_packed_projection(patch, {inputs[kKey], inputs[kValue]}, heads) : nullptr;
  for (Value*& input : inputs) {
    if (input->rank() == 4) input = add_tokens_first(patch, input);
  }
  if (all != nullptr) {
    inputs = {all};
  } else if (two != nullptr) {
    inputs = {inputs[kQuery], two};
  } else {
    inputs.insert(inputs.end(), {nullptr, nullptr, add_attention_bias(patch, root)});
  }
  const Attributes attributes{{attr::kNumHeads, heads}, {attr::kScale, root.get(attr::kScale)}};
  return patch.replace(root, add_contrib(patch, "MultiHeadAttention", inputs, attributes, {result->type()}).output());
}

}  // namespace

Rules attention_rules() {
  return {{"use-multi-head-attention",
           "for cuda, attention is MultiHeadAttention, with its projections packed by head",
           {&op::ScaledAttention},
           use_multi_head_attention,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave::cuda
