// Reads ONNX Runtime's own fused operators as ours, so that a model optimised for CUDA can go to any target.
#pragma once

#include <optional>

#include "ops/expr/tensors.h"

namespace cleave::onnx_format {

// Appends to the graph what computes the node, and returns its outputs. Empty for other operators, and for forms that
// we do not read, which then pass through.
std::optional<Values> expand_contrib_op(const NodeSpec& spec, int opset, Graph& graph);

// A node being expanded. Each expansion throws Error for a form that it does not read.
struct ContribNode {
  const NodeSpec& spec;
  Builder& builder;

  // Null if it is omitted.
  Expr input(size_t index) const { return {builder, index < spec.inputs.size() ? spec.inputs[index] : nullptr}; }
  Expr required(size_t index) const;
  Attributes attributes(const Attributes& defaults) const { return defaults.with(spec.attributes); }
};

// x + addend, or x if that is null.
inline Expr plus(Expr x, Expr addend) { return addend != nullptr ? x + addend : x; }

// com.microsoft's Attention and MultiHeadAttention.
Values expand_self_attention(const ContribNode& node);
Values expand_multi_head_attention(const ContribNode& node);

}  // namespace cleave::onnx_format
