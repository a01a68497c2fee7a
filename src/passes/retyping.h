// Makes a node compute in another float type, between Casts.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// Whether the node's operands and first result are of this type, and nothing but them decides it.
bool computes_in(const Node& node, DType type);

// Gives an operand in the new type without a Cast, or null.
using ConvertedAlready = std::function<Value*(const Value& operand)>;

// The same node, on operands that have gone from one type to the other.
const Node& add_in_type(const Node& root, Patch& patch, DType from, DType to,
                        const ConvertedAlready& converted_already = nullptr);
// Replaces the root by such a node, whose results go back to the root's types.
Outcome replace_through_casts(const Node& root, Patch& patch, const Node& changed);

inline Outcome change_type(const Node& root, Patch& patch, DType from, DType to) {
  return replace_through_casts(root, patch, add_in_type(root, patch, from, to));
}

}  // namespace cleave
