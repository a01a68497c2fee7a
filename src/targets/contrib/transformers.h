// Projections, masks and branches, as the lowerings of transformer blocks need them.
#pragma once

#include "rewrite/rule.h"
#include "rules/attention/projections.h"

namespace cleave::contrib {

// Only one in floats, whose result has three axes.
std::optional<Projection> shared_projection_of(Value* value);
// The same for a value with one reader.
std::optional<Projection> projection_of(Value* value);
// The same projection, with a change to both its weights and its bias.
Value* add_projection(Patch& patch, const Projection& projection, const std::function<Tensor(const Tensor&)>& change);

// Throws Decline for a ScaledAttention that shares keys between heads, or in which an operand broadcasts.
void require_matching_operands(const Node& attention);
// The mask of a ScaledAttention as [batch or 1, heads or 1, queries, keys]. Null if it has none.
Value* add_attention_bias(Patch& patch, const Node& attention);
// MultiHeadAttention gives no zeros for a wholly masked row, so this rule selects them afterwards.
Rule zero_masked_rows_rule();

// An If that stands for `root`, for a kernel that serves only some calls. Both branches give as many values.
using Branch = std::function<Values(Builder&)>;
const Node& add_choice(Patch& patch, const Node& root, Value* condition, const Branch& if_true, const Branch& if_false);

}  // namespace cleave::contrib
