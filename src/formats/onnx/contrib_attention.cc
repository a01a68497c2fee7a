// ONNX Runtime's two attention operators, as ScaledAttention.
#include <cmath>

#include "base/error.h"
#include "formats/onnx/contrib.h"
#include "ops/attention.h"
#include "ops/contrib_attributes.h"
#include "ops/ops.h"

namespace cleave::onnx_format {
namespace {

struct Operands {
  Value* query;
  Value* key;
  Value* value;
  Value* padding;  // Of int32: a length for each batch entry, or a 0 for each hidden key.
  Value* bias;
  Value* past_key = nullptr;
  Value* past_value = nullptr;
};

Attributes settings_of(const ContribNode& node) {
  return node.attributes({{attr::kScale, 0.0},
                          {attr::contrib::kMaskFilterValue, -10000.0},
                          {attr::contrib::kUnidirectional, false},
                          {attr::contrib::kDoRotary, false}});
}

Value* add_padding_bias(const ContribNode& node, const Operands& operands, Value* key) {
  Builder& builder = node.builder;
  Value* padding = operands.padding;
  Value* visible = nullptr;
  if (padding->rank() == 1 && padding->dim(0) == operands.query->dim(0)) {
    Value* positions = builder.add(
        op::Range, {builder.scalar(DType::kI64, 0), add_token_count(builder, key), builder.scalar(DType::kI64, 1)});
    Value* lengths = builder.add(op::Cast, {padding}, {{attr::kTo, DType::kI64}});
    visible = builder.add(op::Less, {positions, builder.add(op::Unsqueeze, {lengths, builder.ints({1, 2, 3})})});
  } else if (padding->rank() == 2 || padding->rank() == 3) {
    Value* is_set = builder.add(op::Greater, {padding, builder.scalar(padding->dtype(), 0)});
    visible = builder.add(op::Unsqueeze, {is_set, builder.ints(iota(1, 5 - padding->rank()))});
  } else {
    fail("the mask {} is of another form", padding->type());
  }
  const DType dtype = operands.query->dtype();
  return builder.add(op::Where, {visible, builder.scalar(dtype, 0),
                                 builder.scalar(dtype, settings_of(node).get(attr::contrib::kMaskFilterValue))});
}

// The result, then the keys and the values with their past.
Values add_attention(const ContribNode& node, const Operands& operands) {
  Builder& builder = node.builder;
  const Attributes settings = settings_of(node);
  const int64_t heads = settings.get(attr::kNumHeads);
  if (settings.get(attr::contrib::kDoRotary)) fail("it has a rotary embedding");
  const auto with_past = [&](Value* past, Value* tensor) {
    return past == nullptr
               ? tensor
               : builder.add(op::Concat, {past, add_heads_first(builder, tensor, heads)}, {{attr::kAxis, 2}});
  };
  Value* key = with_past(operands.past_key, operands.key);
  Value* value = with_past(operands.past_value, operands.value);

  Value* bias =
      operands.padding != nullptr ? node.plus(add_padding_bias(node, operands, key), operands.bias) : operands.bias;
  if (settings.get(attr::contrib::kUnidirectional)) {
    if (token_count_of(*operands.query) != token_count_of(*operands.key))
      fail("it is causal, and may not be self-attention");
    Value* past =
        operands.past_key != nullptr ? add_token_count(builder, operands.past_key) : builder.scalar(DType::kI64, 0);
    Value* visible =
        add_causal_mask(builder, add_token_count(builder, operands.query), add_token_count(builder, key), past);
    bias = node.plus(add_mask_bias(builder, visible, operands.query->dtype()), bias);
  }
  const double scale = settings.get(attr::kScale) != 0 ? settings.get(attr::kScale)
                                                       : 1 / std::sqrt(head_size_of(*operands.query, heads));
  return {builder.add(op::ScaledAttention, {operands.query, key, value, bias},
                      {{attr::kHeads, heads}, {attr::kKvHeads, heads}, {attr::kScale, scale}}),
          add_heads_first(builder, key, heads), add_heads_first(builder, value, heads)};
}

// One of the tensors in [batch, tokens, heads, tensors, size].
Value* add_unpacked(Builder& builder, Value* packed, int64_t index, int64_t count) {
  const auto width = packed->rank() == 5 ? (packed->dim(2) * packed->dim(4)).constant() : std::nullopt;
  if (!width || packed->dim(3) != count) fail("{} does not pack {} tensors", packed->type(), count);
  Value* one =
      builder.add(op::Gather, {packed, builder.scalar(DType::kI64, static_cast<double>(index))}, {{attr::kAxis, 3}});
  return builder.add(op::Reshape, {one, builder.ints({0, 0, *width})});
}

// The bias holds those of query, key and value, one after the other.
void add_projection_bias(const ContribNode& node, Value* bias, Operands& operands) {
  int64_t offset = 0;
  for (Value** tensor : {&operands.query, &operands.key, &operands.value}) {
    const int64_t end = offset + head_size_of(**tensor, 1);
    if ((*tensor)->rank() != 3) fail("it has a bias beside projected keys");
    *tensor =
        node.plus(*tensor, node.builder.add(op::Slice, {bias, node.builder.ints({offset}), node.builder.ints({end})}));
    offset = end;
  }
}

}  // namespace

Values expand_self_attention(const ContribNode& node) {
  if (node.input(4) != nullptr || node.input(6) != nullptr) fail("it has a past");
  Value* packed = node.plus(node.builder.add(op::MatMul, {node.required(0), node.required(1)}), node.input(2));
  const Attributes& attributes = node.spec.attributes;
  Value* widths = attributes.has(attr::contrib::kQkvHiddenSizes)
                      ? node.builder.ints(attributes.get(attr::contrib::kQkvHiddenSizes))
                      : nullptr;
  const Node& parts = node.builder.add_node({op::Split, {packed, widths}, {{attr::kAxis, 2}}, 3});
  return {
      add_attention(node, {parts.output(0), parts.output(1), parts.output(2), node.input(3), node.input(5)}).front()};
}

Values expand_multi_head_attention(const ContribNode& node) {
  if (node.input(8) != nullptr || node.input(9) != nullptr) fail("it shares a buffer between past and present");
  Operands operands{node.required(0), node.input(1), node.input(2), node.input(4),
                    node.input(5),    node.input(6), node.input(7)};
  if (operands.key == nullptr) {
    operands.query = add_unpacked(node.builder, node.required(0), 0, 3);
    operands.key = add_unpacked(node.builder, node.required(0), 1, 3);
    operands.value = add_unpacked(node.builder, node.required(0), 2, 3);
  } else if (operands.value == nullptr) {
    operands.key = add_unpacked(node.builder, node.required(1), 0, 2);
    operands.value = add_unpacked(node.builder, node.required(1), 1, 2);
  }
  if (node.input(3) != nullptr) add_projection_bias(node, node.input(3), operands);
  return add_attention(node, operands);
}

}  // namespace cleave::onnx_format
