#include "ops/attention.h"

#include <cmath>

#include "ops/expr/tensors.h"
#include "ops/inference.h"

namespace cleave {
namespace {

const Ints kSwapHeadsAndTokens{0, 2, 1, 3};

// The sizes of the scores, with the masks broadcast in.
Shape score_shape(const Node& node) {
  const Value& query = *node.input(kQuery);
  const Dim batch = broadcast(query.dim(0), node.input(kKey)->dim(0));
  Shape shape{batch, node.get(attr::kHeads), token_count_of(query), token_count_of(*node.input(kKey))};
  for (const Value* mask : {node.input(kScoreBias), node.input(kScoreKeep)}) {
    if (mask != nullptr) shape = broadcast_shapes(shape, mask->shape());
  }
  if (shape.size() != 4) throw_decline("a mask has more than four axes");
  return shape;
}

Types infer_attention(const Node& node) {
  const int64_t heads = node.get(attr::kHeads);
  const int64_t kv_heads = node.get(attr::kKvHeads);
  if (kv_heads < 1 || heads % kv_heads != 0) throw_decline("{} heads cannot share {} keys", heads, kv_heads);
  unify(head_size_of(*node.input(kQuery), heads), head_size_of(*node.input(kKey), kv_heads), "the head sizes");
  const Shape scores = score_shape(node);
  const Value& value = *node.input(kValue);
  return with_shape(node, Shape{broadcast(scores[0], value.dim(0)), scores[2], heads * head_size_of(value, kv_heads)});
}

Dim attention_flops(const Node& node) {
  const int64_t kv_heads = node.get(attr::kKvHeads);
  const int64_t sizes = head_size_of(*node.input(kKey), kv_heads) + head_size_of(*node.input(kValue), kv_heads);
  return 2 * product(score_shape(node)) * sizes;
}

// Keys or values with one head for each of the query's.
Expr add_shared_heads(Builder& builder, const Node& node, AttentionInput input) {
  const int64_t heads = node.get(attr::kHeads);
  const int64_t kv_heads = node.get(attr::kKvHeads);
  const Expr tensor = add_heads_first(builder, node.input(input), kv_heads);
  if (kv_heads == heads || kv_heads == 1) return tensor;
  return gather(tensor, 1, key_head_of_each_head(node));
}

Values decompose_attention(const Node& node, Builder& builder) {
  Expr query(builder, node.input(kQuery));
  if (node.get(attr::kScale) != 1) query = query * node.get(attr::kScale);
  const Expr keys = transpose(add_shared_heads(builder, node, kKey), {0, 1, 3, 2});
  const Expr weights =
      add_attention_weights(node, matmul(add_heads_first(builder, query, node.get(attr::kHeads)), keys));
  return {add_tokens_first(builder, matmul(weights, add_shared_heads(builder, node, kValue)))};
}

Types infer_rotary(const Node& node) {
  const int64_t size = head_size_of(*node.input(0), node.get(attr::kHeads));
  Shape shape = node.input(0)->shape();
  for (const Value* table : {node.input(1), node.input(2)}) {
    if (size % 2 != 0 || !table->has_rank(3) || table->dim(2) != size)
      throw_decline("{} is no table for heads of {}", table->type(), size);
    shape[0] = broadcast(shape[0], table->dim(0));
    shape[shape.size() - 2] = broadcast(shape[shape.size() - 2], table->dim(1));
  }
  return with_shape(node, shape);
}

Values decompose_rotary(const Node& node, Builder& builder) {
  const int64_t heads = node.get(attr::kHeads);
  const int64_t half = head_size_of(*node.input(0), heads) / 2;
  const Expr x = add_heads_first(builder, node.input(0), heads);
  const Expr cos = unsqueeze({builder, node.input(1)}, {1});
  const Expr sin = unsqueeze({builder, node.input(2)}, {1});
  const Exprs halves = split(x, 3, {half, half});
  const Expr y = x * cos + concat({-halves[1], halves[0]}, 3) * sin;
  return {node.input(0)->rank() == 3 ? add_tokens_first(builder, y) : y};
}

}  // namespace

int64_t head_size_of(const Value& tensor, int64_t heads) {
  const int64_t width = tensor.rank() == 3 || tensor.rank() == 4 ? tensor.dim(-1).constant().value_or(0) : 0;
  const bool fits = heads > 0 && width > 0 && (tensor.rank() == 3 ? width % heads == 0 : tensor.dim(1) == heads);
  if (!fits) throw_decline("{} does not hold {} heads of a fixed size", tensor.type(), heads);
  return tensor.rank() == 3 ? width / heads : width;
}

Dim token_count_of(const Value& tensor) { return tensor.dim(-2); }

Ints key_head_of_each_head(const Node& attention) {
  const int64_t heads = attention.get(attr::kHeads);
  const int64_t sharing = heads / attention.get(attr::kKvHeads);
  Ints key_heads;
  for (int64_t head = 0; head < heads; ++head) key_heads.push_back(head / sharing);
  return key_heads;
}

Expr add_heads_first(Builder& builder, Value* tensor, int64_t heads) {
  if (tensor->rank() == 4) return {builder, tensor};
  const Expr by_head = emit(builder, op::Reshape, {tensor, Ints{0, 0, heads, head_size_of(*tensor, heads)}});
  return transpose(by_head, kSwapHeadsAndTokens);
}

Expr add_tokens_first(Builder& builder, Value* tensor) {
  const int64_t width = (tensor->dim(1) * tensor->dim(3)).constant().value_or(-1);
  return apply(op::Reshape, transpose({builder, tensor}, kSwapHeadsAndTokens), Ints{0, 0, width});
}

Expr add_attention_weights(const Node& attention, Expr scores) {
  if (Value* bias = attention.input(kScoreBias)) scores = scores + bias;
  if (Value* keep = attention.input(kScoreKeep))
    scores = where({scores.builder(), keep}, scores, attention.get(attr::kFill));
  const Expr weights = apply(op::Softmax, scores);
  return attention.get(attr::kZeroUndefinedRows) ? where(apply(op::IsNaN, weights), 0, weights) : weights;
}

Expr add_mask_bias(Expr keep, DType dtype) { return where(keep, scalar(keep.builder(), dtype, 0), -HUGE_VAL); }

Expr add_causal_mask(Expr queries, Expr keys, Expr offset) {
  const Expr limits = apply(op::Range, offset, queries + offset, 1);
  return arange(keys.builder(), keys) <= unsqueeze(limits, {1});
}

Expr add_token_count(Builder& builder, Value* tensor) { return gather(emit(builder, op::Shape, {tensor}), 0, -2); }

const OpDef op::ScaledAttention{.name = "ScaledAttention",
                                .domain = kNeutralDomain,
                                .min_inputs = 3,
                                .max_inputs = 5,
                                .traits = kComputeBound,
                                .attributes = {{attr::kFill, 0.0},
                                               {attr::kScale, 1.0},
                                               {attr::kZeroUndefinedRows, false},
                                               required(attr::kHeads),
                                               required(attr::kKvHeads)},
                                .infer = infer_attention,
                                .flops = attention_flops,
                                .decompose = decompose_attention};

const OpDef op::Rotary{.name = "Rotary",
                       .domain = kNeutralDomain,
                       .min_inputs = 3,
                       .max_inputs = 3,
                       .attributes = {required(attr::kHeads)},
                       .infer = infer_rotary,
                       .decompose = decompose_rotary};

}  // namespace cleave
