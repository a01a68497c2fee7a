// Lowerings to ONNX Runtime's own operators, for the targets whose providers have them. The rules know what each
// operator means, and a target's Limits say which forms its provider computes.
#pragma once

#include <functional>
#include <string>

#include "rewrite/rule.h"

namespace cleave::contrib {

inline constexpr std::string_view kDomain = "com.microsoft";

// Why the provider cannot compute this node of ONNX Runtime's; empty if it can. The node is typed, but may not be in
// its graph yet.
using Limits = std::function<std::string(const Node& node)>;

// A `com.microsoft` node with an output of each type; an empty type omits one. It is opaque, so only a rule that names
// it changes it again.
Node& add_contrib(Builder& builder, std::string_view name, Values inputs, Attributes attributes, const Types& outputs);

// Returns the node, or throws Decline with the reason of the limits.
const Node& within(const Limits& limits, const Node& node);

// x + bias, for a constant bias with one entry for each column.
struct BiasedValue {
  Value* x;
  Value* bias;
};
// The value itself with a null bias, unless it is such a sum and has one reader. Consumes the sum.
BiasedValue take_bias(Patch& patch, Value* value);

// The standard RotaryEmbedding as ONNX Runtime's, so that it does not hold the model at opset 23.
Rule standard_rotary_rule(const Limits& limits);
// Weights that arrive quantised go into MatMulNBits.
Rule dequantised_weights_rule(const Limits& limits);
// That rule, and one that fits a source's own MatMulNBits to the limits.
Rules blocked_product_rules(const Limits& limits);

// The rules below are for a graph in its final precision.

// BiasSplitGelu, SkipLayerNormalization, SkipSimplifiedLayerNormalization and SimplifiedLayerNormalization.
Rules feed_forward_rules(const Limits& limits);
// BiasAdd. It comes after the others, which have a better use for the same sums.
Rules leftover_sum_rules(const Limits& limits);
// RotaryEmbedding.
Rules rotary_rules(const Limits& limits);

// Binds a rule's function to the limits.
inline Rule::Apply with_limits(Outcome (*apply)(const Limits&, const Node&, Patch&), const Limits& limits) {
  return std::bind_front(apply, limits);
}

}  // namespace cleave::contrib
