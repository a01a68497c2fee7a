#include "ops/stored/definition.h"
#include "operators/attention/attention.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "ops/stored/heads.h"
#include "ops/stored/int8.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

Types infer_attention(const Node& node) {
  Dim batch = 1;
  Dim queries = token_count_of(*node.input(kQuery));
  for (const AttentionInput input : {kQuery, kKey, kValue}) batch = broadcast(batch, node.input(input)->dim(0));
  for (const Value* mask : {node.input(kScoreBias), node.input(kScoreKeep)}) {
    if (mask != nullptr && mask->rank() >= 4) batch = broadcast(batch, mask->dim(-4));
    if (mask != nullptr && mask->rank() >= 2) queries = broadcast(queries, mask->dim(-2));
  }
  return with_shape(node, Shape{batch, queries, Dim(node.get(attr::kHeads)) * node.get(abi::attention::kValueSize)});
}

Dim attention_flops(const Node& node) {
  const Attributes& attributes = node.attributes();
  const Dim scores =
      node.output()->dim(0) * attributes.get(attr::kHeads) * node.output()->dim(1) * token_count_of(*node.input(kKey));
  return 2 * scores * (Dim(attributes.get(abi::kHeadSize)) + attributes.get(abi::attention::kValueSize));
}

Values decompose_attention(const Node& node, Builder& builder) {
  const Attributes& attributes = node.attributes();
  const int64_t head_size = attributes.get(abi::kHeadSize);
  const int64_t kv_heads = attributes.get(attr::kKvHeads);
  Value* keep = node.input(kScoreKeep);
  const Values inputs{add_unpacked(builder, node, kQuery, attributes.get(attr::kHeads) * head_size),
                      add_unpacked(builder, node, kKey, kv_heads * head_size),
                      add_unpacked(builder, node, kValue, kv_heads * attributes.get(abi::attention::kValueSize)),
                      node.input(kScoreBias),
                      keep != nullptr ? builder.add(op::Cast, {keep}, {{attr::kTo, DType::kBool}}) : nullptr};
  return {builder.add(op::ScaledAttention, inputs, op::ScaledAttention.attributes.declared_among(attributes))};
}

// The queries or the keys after rounding, as floats. `centre` may be null.
Expr rounded_heads(const Node& node, Builder& builder, AttentionInput input, int64_t heads, Expr centre) {
  const int64_t size = node.get(abi::kHeadSize);
  Expr x(builder, add_unpacked(builder, node, input, heads * size));
  if (x->rank() == 3) x = transpose(apply(op::Reshape, x, Ints{0, 0, heads, size}), {0, 2, 1, 3});
  if (centre != nullptr) x = x - reshape(centre, {heads, 1, size});
  const auto [integers, scales] =
      round_pixels(x, needed_input(builder, node, abi::attention::kSigns), abi::attention::kRotation);
  return integers * scales;
}

// The rotation makes each score so many times larger.
Values decompose_attention_int8(const Node& node, Builder& builder) {
  const Expr centre = needed_input(builder, node, abi::attention::kKeyCentre);
  const Values inputs{rounded_heads(node, builder, kQuery, node.get(abi::kHeads), nullptr),
                      rounded_heads(node, builder, kKey, node.get(abi::attention::kKvHeads), centre),
                      node.input(kValue), node.input(kScoreBias), node.input(kScoreKeep)};
  const float scale = node.get(abi::attention::kScale) / abi::attention::kRotation;
  return {builder.add(op::PackedAttention, inputs, node.attributes().with({{abi::attention::kScale, scale}}))};
}

const StoredOperators kRegistered{&op::PackedAttention, &op::AttentionInt8};

}  // namespace

const OpDef op::PackedAttention = stored_operator<abi::kAttention, infer_attention>(
    {.traits = kComputeBound, .flops = attention_flops, .decompose = decompose_attention});

const OpDef op::AttentionInt8 = stored_operator<abi::kAttentionInt8, infer_attention>(
    {.traits = kComputeBound, .flops = attention_flops, .decompose = decompose_attention_int8});

}  // namespace cleave
