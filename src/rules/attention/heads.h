// Finds the tensor of heads (see ops/attention.h) behind an operand, and gives one the shape that its readers expect.
#pragma once

#include <optional>

#include "rewrite/rule.h"

namespace cleave {

struct Scaled {
  Value* operand;
  double factor;
};

// For the result of a Mul or Div by a finite scalar constant that is not 0.
std::optional<Scaled> as_scaled(Value* value);

struct Heads {
  Value* tensor = nullptr;
  int64_t count = 0;
  // The constant factors that were passed on the way.
  double scale = 1;
};

struct HeadSearch {
  // The operand is [batch, heads, tokens, size] after a reshape to `shape` and a transpose by `perm`.
  Shape shape;
  Ints perm{0, 1, 2, 3};
  bool passes_scales = false;
  // Heads that are repeated may be taken from before the repetition.
  bool passes_repeats = false;
};

// Looks back as far as the elements can be followed, and moves them only if it must. Throws Decline if it finds
// nothing.
Heads find_heads(Builder& builder, Value* operand, const HeadSearch& search);

// The axes in the order in which the elements lay before any reshapes and transposes: the order that costs no copy.
Ints stored_axis_order(Value* value);

// For an operand of rank 3 whose first axis was merged from batch and heads: how many heads. Otherwise 1.
int64_t heads_merged_into_batch(Value* operand);

// `result` is [batch, tokens, heads * size], and holds the elements of `old_value`, which are in the order
// [batch, heads, tokens, size]. Replaces that, or a later rearrangement of it that is nearer to the result.
Outcome replace_by_heads(Patch& patch, Value* old_value, Value* result, int64_t heads);

}  // namespace cleave
