// Moves one operator from after a Transpose to before it.
#pragma once

#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

// Whether the node, which works on values of this rank, could work as well with their axes in another order.
bool commutes_with_transpose(const Node& node, int64_t rank);

// Its inputs that hold data, as opposed to axes, bounds and sizes.
std::span<Value* const> data_inputs(const Node& node);

// The node again, on `data` that has yet to be transposed by `perm`.
Node& add_before_transpose(Builder& builder, const Node& node, const Values& data, const Ints& perm);

// What is then still to be done to its outputs: `perm`, without the axes that the node drops.
Ints remaining_permutation(const Node& node, const Ints& perm);

}  // namespace cleave
