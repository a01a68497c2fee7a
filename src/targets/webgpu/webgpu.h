// ONNX Runtime's WebGPU provider: what it computes rightly, and rewrites that bring more of a model within that.
#pragma once

#include <string>

#include "rewrite/rule.h"

namespace cleave::webgpu {

// From one more on, its attention operators may choose flash attention, which gives wrong answers.
inline constexpr int64_t kMostQueries = 31;

inline constexpr int kNewestOpsetForGridSample = 19;

// Why the provider would take the node, and then fail on it or compute it wrongly; null if it would not.
const char* fault_of(const Node& node);
// That, or why it would leave the node to the CPU; empty if it computes the node rightly.
std::string why_not(const Node& node);
// The fault of a source's node, if no rewrite takes it away; otherwise empty.
std::string why_it_must_avoid_the_gpu(const Node& node);
// Whether it provably has one element.
bool is_flag(const Value& value);
// Why a GroupQueryAttention's result cannot be computed again from its caches; null if it can.
const char* obstacle_to_recomputing(const Node& attention);
// Whether MultiHeadAttention may choose flash attention for these sizes.
bool may_use_flash_attention(Dim queries, int64_t key_size, int64_t value_size);
// Whether InstanceNormalization's shader, which has six decimals for it, keeps this epsilon.
bool keeps_epsilon(float epsilon);
// A warning that counts the nodes for which `why_not` has a reason; empty if there is none.
std::string summary_of_support(const Graph& graph);

// These come before a precision is chosen, so that what they make is measured.

// Other spellings of what the provider lacks or gets wrong.
Rules spelling_rules();
Rules group_norm_rules();
Rules head_rules();
Rules long_prompt_rules();

// These are for a graph in its final precision.

// The operators on images become their channels-last forms, between two Transposes that the layout rules remove.
Rules image_rules();
// These come after the last cleanup.
Rules backward_slice_rules();
Rules float64_rules();
Rules attention_rules();
// For the gates that BiasSplitGelu has left.
Rules gate_rules();

}  // namespace cleave::webgpu
