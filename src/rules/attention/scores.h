// What happens to attention's scores between the product of queries and keys and the Softmax.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// Where(keep, scale * product + bias, fill)
struct Scores {
  const Node* product = nullptr;
  double scale = 1;
  Value* bias = nullptr;
  Value* keep = nullptr;
  double fill = 0;
  // Not 0 if the product is [batch * heads, queries, keys], and a Reshape took its first axis apart.
  int64_t split_heads = 0;
};

// Whether `split` is `merged` as [batch, heads, rows, columns], with a fixed number of heads.
bool splits_heads_from_batch(const Value& merged, const Value& split);

// Whether a MatMul lies a few elementwise steps before the value.
bool comes_from_product(Value* value);

// Consumes the nodes on the way, and adds what combines the masks. Throws Decline for a step that attention does not
// have.
Scores read_scores(Patch& patch, Value* softmax_input);

}  // namespace cleave
