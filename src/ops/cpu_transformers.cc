// The `ai.cleave` operators of transformer blocks.
#include "ops/attention.h"
#include "ops/cpu_attributes.h"
#include "ops/cpu_ops.h"
#include "ops/inference.h"

namespace cleave {
namespace {

// The columns of a packed input that hold these heads.
Value* add_unpacked(Builder& builder, const Node& node, size_t input, int64_t width) {
  Value* tensor = node.input(input);
  if (tensor->rank() == 4 || tensor->dim(2) == width) return tensor;
  const Ints offsets = node.has(attr::kOffsets) ? node.get(attr::kOffsets) : Ints(input + 1, 0);
  if (input >= offsets.size()) fail("its offsets are {}, and it has more inputs", to_string(offsets));
  const int64_t offset = offsets[input];
  return builder.add(op::Slice, {tensor, builder.ints({offset}), builder.ints({offset + width}), builder.ints({2})});
}

Types infer_attention(const Node& node) {
  Dim batch = 1;
  Dim queries = token_count_of(*node.input(kQuery));
  for (const AttentionInput input : {kQuery, kKey, kValue}) batch = broadcast(batch, node.input(input)->dim(0));
  for (const Value* mask : {node.input(kScoreBias), node.input(kScoreKeep)}) {
    if (mask != nullptr && mask->rank() >= 4) batch = broadcast(batch, mask->dim(-4));
    if (mask != nullptr && mask->rank() >= 2) queries = broadcast(queries, mask->dim(-2));
  }
  return with_shape(node, Shape{batch, queries, Dim(node.get(attr::kHeads)) * node.get(attr::kValueSize)});
}

Dim attention_flops(const Node& node) {
  const Attributes& attributes = node.attributes();
  const Dim scores =
      node.output()->dim(0) * attributes.get(attr::kHeads) * node.output()->dim(1) * token_count_of(*node.input(kKey));
  return 2 * scores * (Dim(attributes.get(attr::kHeadSize)) + attributes.get(attr::kValueSize));
}

Values decompose_attention(const Node& node, Builder& builder) {
  Attributes attributes = node.attributes();
  const int64_t head_size = attributes.get(attr::kHeadSize);
  const int64_t kv_heads = attributes.get(attr::kKvHeads);
  Value* keep = node.input(kScoreKeep);
  const Values inputs{add_unpacked(builder, node, kQuery, attributes.get(attr::kHeads) * head_size),
                      add_unpacked(builder, node, kKey, kv_heads * head_size),
                      add_unpacked(builder, node, kValue, kv_heads * attributes.get(attr::kValueSize)),
                      node.input(kScoreBias),
                      keep != nullptr ? builder.add(op::Cast, {keep}, {{attr::kTo, DType::kBool}}) : nullptr};
  for (const char* name : {"head_size", "value_size", "offsets", "int16", "tiles"}) attributes.erase(name);
  return {builder.add(op::ScaledAttention, inputs, attributes)};
}

Types infer_rotary(const Node& node) {
  Shape shape = node.input(0)->shape();
  if (shape.size() != 3 && shape.size() != 4) fail("the input is {}, expected rank 3 or 4", node.input(0)->type());
  if (shape.size() == 3) shape[2] = Dim(node.get(attr::kHeads)) * node.get(attr::kHeadSize);
  for (const Value* table : {node.input(1), node.input(2)}) {
    shape[0] = broadcast(shape[0], table->dim(0));
    shape[shape.size() - 2] = broadcast(shape[shape.size() - 2], table->dim(1));
  }
  return with_shape(node, shape);
}

Values decompose_rotary(const Node& node, Builder& builder) {
  const int64_t heads = node.get(attr::kHeads);
  Value* x = add_unpacked(builder, node, 0, heads * node.get(attr::kHeadSize));
  return {builder.add(op::Rotary, {x, node.input(1), node.input(2)}, {{attr::kHeads, heads}})};
}

Types infer_layer_norm(const Node& node) { return Types(2, infer_like_input(node)[0]); }

Values decompose_layer_norm(const Node& node, Builder& builder) {
  const Attributes settings{{attr::kEpsilon, node.get(attr::kEpsilon)}};
  Value* sum = node.input(3) != nullptr ? builder.add(op::Add, {node.input(0), node.input(3)}) : node.input(0);
  if (node.get(attr::kCentre))
    return {builder.add(op::LayerNormalization, {sum, node.input(1), node.input(2)}, settings), sum};
  Value* scaled = builder.add(op::RMSNormalization, {sum, node.input(1)}, settings);
  return {node.input(2) != nullptr ? builder.add(op::Add, {scaled, node.input(2)}) : scaled, sum};
}

}  // namespace

const OpDef op::PackedAttention{
    .name = "Attention",
    .domain = kCleaveDomain,
    .min_inputs = 3,
    .max_inputs = 5,
    .traits = kComputeBound,
    .attributes = {required(attr::kHeads), required(attr::kKvHeads), required(attr::kHeadSize),
                   required(attr::kValueSize), optional(attr::kOffsets), optional(attr::kScale), optional(attr::kFill),
                   optional(attr::kZeroUndefinedRows), optional(attr::kInt16), optional(attr::kTiles)},
    .infer = infer_attention,
    .flops = attention_flops,
    .decompose = decompose_attention};

const OpDef op::PackedRotary{
    .name = "Rotary",
    .domain = kCleaveDomain,
    .min_inputs = 3,
    .max_inputs = 3,
    .attributes = {required(attr::kHeads), required(attr::kHeadSize), optional(attr::kOffsets)},
    .infer = infer_rotary,
    .decompose = decompose_rotary};

const OpDef op::LayerNorm{.name = "LayerNorm",
                          .domain = kCleaveDomain,
                          .min_inputs = 2,
                          .max_inputs = 4,
                          .attributes = {{attr::kCentre, true}, {attr::kOutputSum, false}, required(attr::kEpsilon)},
                          .infer = infer_layer_norm,
                          .decompose = decompose_layer_norm};

}  // namespace cleave
