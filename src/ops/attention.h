// The neutral operators of attention layers.
//
// A tensor of heads is either [batch, tokens, heads * size], as a projection gives it, or [batch, heads, tokens, size],
// as a cache holds it. Its rank tells which. The head size is always a constant.
#pragma once

#include "ops/expr/expr.h"

#define CLEAVE_ATTENTION_OPERATORS(X) X(ScaledAttention) X(Rotary)

namespace cleave {

namespace op {

// ScaledAttention(query, key, value, bias, keep) is [batch, queries, heads * value size]:
//
//   Softmax(Where(keep, scale * query @ key^T + bias, fill)) @ value
//
// `bias` and `keep` are optional, and broadcast against [batch, heads, queries, keys]. Batches of 1 broadcast too.
// Each of the `kv_heads` heads of key and value serves `heads / kv_heads` consecutive heads of the query. With
// `zero_undefined_rows`, a row whose Softmax is NaN, as when all of it is -inf, has weights of 0 instead.
extern const OpDef ScaledAttention;

// Rotary(x, cos, sin) is x * cos + [-(second half), first half] * sin within each head, in the layout of x.
// The tables are [batch or 1, tokens or 1, size].
extern const OpDef Rotary;

}  // namespace op

// Where ScaledAttention's operands lie among its inputs.
enum AttentionInput : uint8_t { kQuery, kKey, kValue, kScoreBias, kScoreKeep };

// The constant size of each head. Throws Decline if there is none.
int64_t head_size_of(const Value& tensor, int64_t heads);
Dim token_count_of(const Value& tensor);
// For each head of a ScaledAttention's query, the head of the keys and values that serves it.
Ints key_head_of_each_head(const Node& attention);

// [batch, tokens, heads * size] as [batch, heads, tokens, size]. A tensor of rank 4 is returned as it is.
Expr add_heads_first(Builder& builder, Value* tensor, int64_t heads);
// The reverse.
Expr add_tokens_first(Builder& builder, Value* tensor);

// The mask and the Softmax of a ScaledAttention, on its scaled scores.
Expr add_attention_weights(const Node& attention, Expr scores);

// Where(keep, 0, -inf): a boolean mask as a bias.
Expr add_mask_bias(Expr keep, DType dtype);
// bool [queries, keys], set where key <= query + offset. The counts and the offset are int64 scalars.
Expr add_causal_mask(Expr queries, Expr keys, Expr offset);
// The number of tokens, as an int64 scalar.
Expr add_token_count(Builder& builder, Value* tensor);

}  // namespace cleave
