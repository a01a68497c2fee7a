#include "ops/stored/definition.h"
#include "operators/attention/attention.h"
#include "ops/attention.h"
#include "ops/stored/heads.h"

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
  Attributes shared;
  for (const Attribute& attribute : attributes) {
    if (op::ScaledAttention.attributes.declares(attribute.name)) shared.set(attribute);
  }
  return {builder.add(op::ScaledAttention, inputs, shared)};
}

const StoredOperators kRegistered{&op::PackedAttention};

}  // namespace

const OpDef op::PackedAttention = stored_operator<abi::kAttention, infer_attention>(
    {.traits = kComputeBound, .flops = attention_flops, .decompose = decompose_attention});

}  // namespace cleave
