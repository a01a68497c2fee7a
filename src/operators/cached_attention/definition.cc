#include "ops/stored/definition.h"
#include "ir/builder.h"
#include "operators/cached_attention/cached_attention.h"
#include "ops/contrib_attributes.h"
#include "ops/group_query_attention.h"
#include "ops/ops.h"

namespace cleave {
namespace {

namespace stored = abi::cached_attention;

Types infer(const Node& node) {
  const Value& query = *node.input(stored::kQuery);
  if (!query.has_rank(3)) fail("the query is {}, expected 3 axes", query.type());
  const Dim size = node.get(abi::kHeadSize);
  const Type cache{.shape = Shape{query.dim(0), node.get(abi::attention::kKvHeads), Dim::unknown(), size}};
  return {{.shape = Shape{query.dim(0), query.dim(1), size * node.get(abi::kHeads)}}, cache, cache};
}

// How many keys a query sees is known only while running.
Dim flops(const Node& /*node*/) { return Dim::unknown(); }

Values decompose(const Node& node, Builder& builder) {
  Values inputs(node.input(stored::kSinks) != nullptr ? gqa::kInputCount : gqa::kPositionIds);
  inputs[gqa::kQuery] = node.input(stored::kQuery);
  inputs[gqa::kKey] = node.input(stored::kKey);
  inputs[gqa::kValue] = node.input(stored::kValue);
  inputs[gqa::kPastKey] = node.input(stored::kPastKey<float>);
  inputs[gqa::kPastValue] = node.input(stored::kPastValue<float>);
  inputs[gqa::kLastPositions] = node.input(stored::kLastPositions);
  inputs[gqa::kTotalLength] = node.input(stored::kTotalLength);
  inputs[gqa::kCos] = node.input(stored::kCos);
  inputs[gqa::kSin] = node.input(stored::kSin);
  if (node.input(stored::kSinks) != nullptr) inputs[gqa::kSinks] = node.input(stored::kSinks);
  const int64_t window = node.get(stored::kWindow);
  Attributes attributes{{attr::kNumHeads, node.get(abi::kHeads)},
                        {attr::kKvNumHeads, node.get(abi::attention::kKvHeads)},
                        {attr::kScale, node.get(abi::attention::kScale)},
                        {attr::kSoftcap, node.get(stored::kSoftCap)},
                        {gqa::kLocalWindowSize, window > 0 ? window : -1},
                        {attr::contrib::kDoRotary, node.input(stored::kCos) != nullptr},
                        {gqa::kRotaryInterleaved, node.get(stored::kInterleaved)}};
  // Older runtimes do not know it.
  if (node.get(stored::kSlidingCache)) attributes.set({gqa::kSlidingWindowCache, true});
  Values outputs = builder.add_node({gqa::op(), inputs, attributes, stored::kOutputs<float>.size()}).outputs();
  // ONNX's checker does not know GroupQueryAttention, and within a Chain nothing else tells it this type.
  outputs.front() = builder.add(op::Cast, {outputs.front()}, {{attr::kTo, DType::kF32}});
  return outputs;
}

Values decompose_fp16(const Node& node, Builder& builder) {
  const auto cast = [&](Value* cache, DType dtype) { return builder.add(op::Cast, {cache}, {{attr::kTo, dtype}}); };
  Values inputs = node.inputs();
  for (const size_t past : {stored::kPastKey<float>.index, stored::kPastValue<float>.index})
    inputs[past] = cast(inputs[past], DType::kF32);
  Values outputs = builder.add_node({op::CachedAttention, inputs, node.attributes(), node.output_count()}).outputs();
  for (const size_t present : {stored::kPresentKey<float>.index, stored::kPresentValue<float>.index})
    outputs.at(present) = cast(outputs.at(present), DType::kF16);
  return outputs;
}

const StoredOperators kRegistered{&op::CachedAttention, &op::CachedAttentionFp16};

}  // namespace

const OpDef op::CachedAttention =
    stored_operator<abi::kCachedAttention, infer>({.traits = kComputeBound, .flops = flops, .decompose = decompose});

const OpDef op::CachedAttentionFp16 = stored_operator<abi::kCachedAttentionFp16, infer>(
    {.traits = kComputeBound, .flops = flops, .decompose = decompose_fp16});

}  // namespace cleave
