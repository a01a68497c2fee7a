// What the rules that evaluate operators on constants have in common.
#pragma once

#include "ir/graph.h"
#include "ops/executor.h"

namespace cleave {

std::optional<Ints> fixed_shape(const Value* value);
// An upper bound on the outputs' bytes, where inference gives one.
std::optional<size_t> result_bytes(const Node& node);

// `result` is output number `index` of the kernel. A large one is kept as a recipe that runs the kernel again, so that
// only one is ever in memory.
Tensor without_holding(const Tensor& result, size_t index, const Executor::Kernel& kernel,
                       const std::vector<Tensor>& inputs);

bool may_fold(const Node& node);
// The node and those that lead to it, in order. Empty unless there are few, all acceptable, and only constants before.
std::vector<const Node*> constant_cone(const Node& end, bool (*is_acceptable)(const Node&));

}  // namespace cleave
