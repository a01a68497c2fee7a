#include "formats/onnx/contrib.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/origin_builder.h"
#include "ops/contrib_attributes.h"
#include "ops/ops.h"

namespace cleave::onnx_format {
namespace {

using Expansion = Values (*)(const ContribNode&);

const Ints kToChannelsFirst{0, 3, 1, 2};
const Ints kToChannelsLast{0, 2, 3, 1};

// Gains and biases stay float32 beside float16 data.
Expr like_data(const ContribNode& node, size_t index) { return node.required(index).to(node.required(0)->dtype()); }

Values expand_gelu(const ContribNode& node) { return {apply(op::Gelu, plus(node.required(0), node.input(1)))}; }

Values expand_fast_gelu(const ContribNode& node) {
  return {emit(node.builder, op::Gelu, {plus(node.required(0), node.input(1))}, {{attr::kApproximate, "tanh"}})};
}

Values expand_quick_gelu(const ContribNode& node) {
  return {emit(node.builder, op::Swish, {node.required(0)},
               {{attr::kAlpha, node.spec.attributes.get_or(attr::kAlpha, 1.702F)}})};
}

Values expand_bias_add(const ContribNode& node) {
  return {plus(plus(node.required(0), node.required(1)), node.required(2))};
}

Values expand_bias_split_gelu(const ContribNode& node) {
  const Expr sum = plus(node.required(0), node.required(1));
  const Exprs halves = emit_all(node.builder, op::Split, {sum}, {{attr::kAxis, -1}}, 2);
  return {halves[0] * apply(op::Gelu, halves[1])};
}

Values expand_fused_matmul(const ContribNode& node) {
  const Attributes attributes = node.attributes({{attr::kAlpha, 1.0},
                                                 {attr::kTransA, false},
                                                 {attr::kTransB, false},
                                                 {attr::contrib::kTransBatchA, false},
                                                 {attr::contrib::kTransBatchB, false}});
  const auto operand = [&](size_t index, Attr<bool> transposes_batch, Attr<bool> transposes) {
    const Expr x = node.required(index);
    if (x->rank() < 2) return x;
    Ints perm = iota(0, x->rank());
    if (attributes.get(transposes_batch)) std::rotate(perm.begin(), perm.begin() + 1, perm.end() - 1);
    if (attributes.get(transposes)) std::swap(perm[perm.size() - 2], perm.back());
    return transpose(x, perm);
  };
  const Expr left = operand(0, attr::contrib::kTransBatchA, attr::kTransA);
  const Expr product = matmul(left, operand(1, attr::contrib::kTransBatchB, attr::kTransB));
  return {product * attributes.get(attr::kAlpha)};
}

// The weights are channels-last too.
Values expand_nhwc_conv(const ContribNode& node) {
  const Values inputs{transpose(node.required(0), kToChannelsFirst), transpose(node.required(1), kToChannelsFirst),
                      node.input(2)};
  return {transpose(emit(node.builder, op::Conv, inputs, node.spec.attributes), kToChannelsLast)};
}

Expr add_group_norm(const ContribNode& node, Expr x) {
  const Attributes attributes = node.attributes({{attr::contrib::kChannelsLast, true}, {attr::kEpsilon, 1e-5}});
  const bool is_channels_last = attributes.get(attr::contrib::kChannelsLast);
  Expr y = emit(
      node.builder, op::GroupNormalization,
      {is_channels_last ? transpose(x, kToChannelsFirst) : x, like_data(node, 1), like_data(node, 2)},
      {{attr::kNumGroups, attributes.get(attr::contrib::kGroups)}, {attr::kEpsilon, attributes.get(attr::kEpsilon)}});
  if (attributes.get(attr::contrib::kActivation) > 1) fail("the activation is unknown");
  if (attributes.get(attr::contrib::kActivation) != 0) y = apply(op::Swish, y);
  return is_channels_last ? transpose(y, kToChannelsLast) : y;
}

Values expand_group_norm(const ContribNode& node) { return {add_group_norm(node, node.required(0))}; }

Values expand_skip_group_norm(const ContribNode& node) {
  if (!node.spec.attributes.get_or(attr::contrib::kChannelsLast, true)) fail("it is not channels-last");
  Expr skip = node.required(3);
  if (skip->rank() == 2) skip = unsqueeze(skip, {1, 2});
  const Expr sum = plus(plus(node.required(0), node.input(4)), skip);
  return {add_group_norm(node, sum), sum};
}

// Outputs 1 and 2 are statistics for training.
Values expand_skip_norm(const ContribNode& node, const OpDef& norm, Expr beta, Expr bias) {
  const Expr sum = plus(plus(node.required(0), bias), node.required(1));
  const Attributes settings{{attr::kEpsilon, node.spec.attributes.get_or(attr::kEpsilon, 1e-12F)}};
  return {emit(node.builder, norm, {sum, node.required(2), beta}, settings), nullptr, nullptr, sum};
}

Values expand_skip_layer_norm(const ContribNode& node) {
  return expand_skip_norm(node, op::LayerNormalization, node.input(3), node.input(4));
}

Values expand_skip_rms_norm(const ContribNode& node) {
  return expand_skip_norm(node, op::RMSNormalization, nullptr, node.input(3));
}

template <const OpDef* kNorm>
Values expand_plain_norm(const ContribNode& node) {
  return {emit(node.builder, *kNorm, node.spec.inputs, node.spec.attributes)};
}

Expansion expansion_for(const OpDef& op, int opset) {
  // ONNX Runtime put these two into the standard domain before the standard had them.
  constexpr int kFirstOpsetWithLayerNorm = 17;
  if (op.domain.empty() && op.name == "SimplifiedLayerNormalization") return expand_plain_norm<&op::RMSNormalization>;
  if (op.domain.empty() && op.name == "LayerNormalization" && opset < kFirstOpsetWithLayerNorm) {
    return expand_plain_norm<&op::LayerNormalization>;
  }
  static const std::map<std::string_view, Expansion> kExpansions{
      {"Attention", expand_self_attention},
      {"BiasAdd", expand_bias_add},
      {"BiasGelu", expand_gelu},
      {"BiasSplitGelu", expand_bias_split_gelu},
      {"FastGelu", expand_fast_gelu},
      {"FusedMatMul", expand_fused_matmul},
      {"Gelu", expand_gelu},
      {"GroupNorm", expand_group_norm},
      {"MultiHeadAttention", expand_multi_head_attention},
      {"NhwcConv", expand_nhwc_conv},
      {"QuickGelu", expand_quick_gelu},
      {"SkipGroupNorm", expand_skip_group_norm},
      {"SkipLayerNormalization", expand_skip_layer_norm},
      {"SkipSimplifiedLayerNormalization", expand_skip_rms_norm},
  };
  const auto found = op.domain == "com.microsoft" ? kExpansions.find(op.name) : kExpansions.end();
  return found == kExpansions.end() ? nullptr : found->second;
}

}  // namespace

Expr ContribNode::required(size_t index) const {
  if (input(index) == nullptr) fail("its input {} is missing", index);
  return input(index);
}

std::optional<Values> expand_contrib_op(const NodeSpec& spec, int opset, Graph& graph) {
  const Expansion expansion = expansion_for(*spec.op, opset);
  if (expansion == nullptr || spec.inputs.empty() || spec.inputs[0] == nullptr) return std::nullopt;
  if (spec.inputs[0]->dtype() != DType::kF32 && spec.inputs[0]->dtype() != DType::kF16) return std::nullopt;
  OriginBuilder builder(graph.return_node(), spec.origins);
  Values outputs;
  try {
    outputs = expansion({spec, builder});
  } catch (const Error&) {
    return std::nullopt;  // What was added is dead, and goes with the other dead nodes.
  }
  outputs.resize(spec.output_count);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i] == nullptr && std::ranges::count(spec.omitted_outputs, i) == 0) return std::nullopt;
  }
  return outputs;
}

}  // namespace cleave::onnx_format
