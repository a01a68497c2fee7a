#include <algorithm>
#include <array>
#include <cmath>

#include "operators/cached_attention/cached_attention.h"
#include "ops/contrib_attributes.h"
#include "ops/group_query_attention.h"
#include "rewrite/rule.h"

namespace cleave {
namespace {

namespace stored = abi::cached_attention;

// Empty if the kernel has all that the node asks for.
std::string unsupported_feature(const Node& node) {
  constexpr std::array kKnown{
      attr::kNumHeads.name,       attr::kKvNumHeads.name,        attr::kScale.name, attr::kSoftcap.name,
      gqa::kLocalWindowSize.name, attr::contrib::kDoRotary.name, gqa::kCausal.name, gqa::kRotaryInterleaved.name,
      gqa::kSmoothSoftmax.name,   gqa::kSlidingWindowCache.name};
  for (const Attribute& attribute : node.attributes()) {
    if (std::ranges::count(kKnown, attribute.name) == 0) return format("the attribute {}", attribute.name);
  }
  for (size_t input = gqa::kInputCount; input < node.inputs().size(); ++input) {
    if (node.input(input) != nullptr) return format("input {}", input);
  }
  if (node.input(gqa::kPositionIds) != nullptr) return "position ids";
  if (node.input(gqa::kBias) != nullptr) return "a bias on the scores";
  if (node.get_or(gqa::kSmoothSoftmax, 0) == 1) return "a smooth softmax";
  if (node.get_or(gqa::kLocalWindowSize, -1) == 0) return "an empty window";
  return node.get_or(gqa::kCausal, true) ? "" : "attention in both directions";
}

bool has_type(const Value* value, DType dtype) { return value != nullptr && value->dtype() == dtype; }

// GroupQueryAttention  =>  CachedAttention
Outcome lower_cached_attention(const Node& root, Patch& patch) {
  if (const std::string feature = unsupported_feature(root); !feature.empty())
    return decline("the kernel does not take {}", feature);
  const bool rotates = root.get_or(attr::contrib::kDoRotary, false);
  const Values inputs{root.input(gqa::kQuery),
                      root.input(gqa::kPastKey),
                      root.input(gqa::kPastValue),
                      root.input(gqa::kLastPositions),
                      root.input(gqa::kTotalLength),
                      root.input(gqa::kKey),
                      root.input(gqa::kValue),
                      rotates ? root.input(gqa::kCos) : nullptr,
                      rotates ? root.input(gqa::kSin) : nullptr,
                      root.input(gqa::kSinks)};
  for (const abi::Port& port : stored::kInputs<float>) {
    const DType wanted = dtype_from_onnx(static_cast<int>(port.element));
    const bool is_needed = port.is_required || (rotates && (port == stored::kCos || port == stored::kSin));
    if ((is_needed || inputs[port] != nullptr) && !has_type(inputs[port], wanted))
      return decline("it lacks {} in {}", port.name, wanted);
  }
  if (root.output_count() != stored::kOutputs<float>.size() || std::ranges::any_of(root.outputs(), &Value::is_omitted))
    return decline("it does not give exactly its result and both caches");
  const std::optional<int64_t> head_size = gqa::head_size_of(root);
  const int64_t kv_heads = root.get_or(attr::kKvNumHeads, 0);
  if (!head_size || kv_heads < 1) return decline("the size of its heads is not known");
  // Layers that share another's cache bring no keys of their own.
  if (const Value* key = inputs[stored::kKey];
      key != nullptr && (!key->has_rank(3) || key->dim(1) != root.output()->dim(1)))
    return decline("it is not known to have a key for each query");

  const float scale = root.get_or(attr::kScale, 0);
  const Attributes attributes{
      {abi::kHeads, root.get(attr::kNumHeads)},
      {abi::attention::kKvHeads, kv_heads},
      {abi::kHeadSize, *head_size},
      {abi::attention::kScale, scale != 0 ? scale : 1 / std::sqrt(static_cast<float>(*head_size))},
      {stored::kWindow, std::clamp<int64_t>(root.get_or(gqa::kLocalWindowSize, -1), 0, INT32_MAX)},
      {stored::kSlidingCache, root.get_or(gqa::kSlidingWindowCache, false)},
      {stored::kSoftCap, root.get_or(attr::kSoftcap, 0)},
      {stored::kInterleaved, rotates && root.get_or(gqa::kRotaryInterleaved, false)}};
  return patch.replace(root, patch.add_node({op::CachedAttention, inputs, attributes, root.output_count()}).outputs());
}

// CachedAttention(float32(past)), whose presents become float16  =>  CachedAttentionFp16(past)
Outcome fuse_cache_casts(const Node& root, Patch& patch) {
  Values inputs = root.inputs();
  for (const size_t past : {stored::kPastKey<float>.index, stored::kPastValue<float>.index}) {
    const Node* widening = root.input(past)->produced_by(op::Cast);
    if (widening == nullptr || widening->input(0)->dtype() != DType::kF16) return no_match();
    inputs[past] = widening->input(0);
  }
  Values rounded(root.output_count());
  for (const size_t index : {stored::kPresentKey<float>.index, stored::kPresentValue<float>.index}) {
    const Value& present = *root.output(index);
    const Node* rounding = present.has_one_use() ? present.uses().front().user : nullptr;
    if (rounding == nullptr || !rounding->is(op::Cast) || rounding->output()->dtype() != DType::kF16)
      return decline("a present cache is also needed in float32");
    rounded[index] = rounding->output();
  }
  const Node& fused = patch.add_node({op::CachedAttentionFp16, inputs, root.attributes(), root.output_count()});
  for (size_t i = 1; i < rounded.size(); ++i) patch.replace(rounded[i], fused.output(i));
  return patch.replace(root, fused.output());
}

}  // namespace

Rules fp16_cache_rules() {
  return {{"fuse-cache-casts",
           "attention reads and extends caches of float16 where they lie",
           {&op::CachedAttention},
           fuse_cache_casts,
           RuleKind::kFusion}};
}

Rules cached_attention_rules() {
  return {{"lower-cached-attention",
           "GroupQueryAttention runs on the attention kernels",
           {&gqa::op()},
           lower_cached_attention,
           RuleKind::kLowering}};
}

}  // namespace cleave
