// The target's rules, a family to a file, and what they share.
#pragma once

#include "rewrite/rule.h"

namespace cleave::cuda {

Rules image_rules();
Rules attention_rules();
Rules feed_forward_rules();
// After the others, which have a better use for the same sums.
Rules leftover_sum_rules();

// A `com.microsoft` node with an output of each type; an empty type omits one. It is opaque, so no rule changes it
// again.
Node& add_contrib(Builder& builder, std::string_view name, Values inputs, Attributes attributes, const Types& outputs);

// Throws Decline unless the kernels take this type.
void require_kernel_type(const Value* value);

// x + bias, for a constant bias with one entry for each column.
struct BiasedValue {
  Value* x;
  Value* bias;
};
// The value itself with a null bias, unless it is such a sum and has one reader. Consumes the sum.
BiasedValue take_bias(Patch& patch, Value* value);

}  // namespace cleave::cuda
