// Which nodes cannot compute in fp16, and why.
#pragma once

#include <string_view>
#include <unordered_map>

#include "ir/model.h"
#include "passes/fp16/ranges.h"

namespace cleave {

// Half of the largest fp16 number, since other inputs will give other values.
inline constexpr float kLargestSafe = 32752;

using Reasons = std::unordered_map<const Node*, std::string_view>;

// The float32 tensors that would be fp16 if the node were. Resize's scales, for one, are not among them.
Values float_operands(const Node& node);
Values float_results(const Node& node);

// A product that sums, or any node with a large weight: where fp16 pays.
bool is_layer(const Node& node);

Reasons reasons_for_fp32(const Model& model, const RangeMeter& ranges);

}  // namespace cleave
