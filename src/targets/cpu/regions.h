// For the rules that put operators on images into channels-last regions, each between two Transposes. The layout rules
// remove most of those. Convolutions start a region, and the other operators are lowered only to join one.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// The node's image in channels-last order.
Value* region_input(Builder& builder, const Node& node);
// The type of its result in that order. The source may know more of the sizes than inference finds.
Type region_result_type(const Node& node);
// Replaces the root by a channels-last operator. `operands` follow the image.
Outcome replace_in_region(const Node& root, Patch& patch, const OpDef& op, Values operands,
                          const Attributes& attributes);
// Empty if the node should be lowered.
std::string why_not_join_region(const Node& node);
// The window with explicit padding. Throws Decline if automatic padding depends on a size that varies.
Attributes explicit_window(const Node& node);

// Each group is padded to whole panels, which multiplies the work and the weights of a narrow one.
inline constexpr int64_t kFewestOutputsInAGroup = 4;
// A narrower group takes a depthwise convolution for each of its inputs.
inline constexpr int64_t kMostInputsTakenInTurn = 4;

// For one of several groups, with so many channels.
bool has_kernel_for_group(int64_t inputs, int64_t outputs);
bool has_kernel_for_groups(const Node& conv);

}  // namespace cleave
