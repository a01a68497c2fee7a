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
  Expr query;
  Expr key;
  Expr value;
  Expr padding;  // Of int32: a length for each batch entry, or a 0 for each hidden key.
  Expr bias;
  const Expr past_key = nullptr;
  const Expr past_value = nullptr;
};

Attributes settings_of(const ContribNode& node) {
  return node.attributes({{attr::kScale, 0.0},
                          {attr::contrib::kMaskFilterValue, -10000.0},
                          {attr::contrib::kUnidirectional, false},
                          {attr::contrib::kDoRotary, false}});
}

Expr add_padding_bias(const ContribNode& node, const Operands& operands, Expr key) {
  const Expr padding = operands.padding;
  Expr visible;
  if (padding->rank() == 1 && padding->dim(0) == operands.query->dim(0)) {
    const Expr positions = arange(node.builder, add_token_count(node.builder, key));
    visible = positions < unsqueeze(padding.to(DType::kI64), {1, 2, 3});
  } else if (padding->rank() == 2 || padding->rank() == 3) {
    visible = unsqueeze(padding > 0, iota(1, 5 - padding->rank()));
  } else {
    fail("the mask {} is of another form", padding->type());
  }
  const Expr zero = scalar(node.builder, operands.query->dtype(), 0);
  return where(visible, zero, settings_of(node).get(attr::contrib::kMaskFilterValue));
}

// The result, then the keys and the values with their past.
Values add_attention(const ContribNode& node, const Operands& operands) {
  Builder& builder = node.builder;
  const Attributes settings = settings_of(node);
  const int64_t heads = settings.get(attr::kNumHeads);
  if (settings.get(attr::contrib::kDoRotary)) fail("it has a rotary embedding");
  const auto with_past = [&](Expr past, Expr tensor) {
    return past == nullptr ? tensor : concat({past, add_heads_first(builder, tensor, heads)}, 2);
  };
  const Expr key = with_past(operands.past_key, operands.key);
  const Expr value = with_past(operands.past_value, operands.value);

  Expr bias = operands.padding != nullptr ? plus(add_padding_bias(node, operands, key), operands.bias) : operands.bias;
  if (settings.get(attr::contrib::kUnidirectional)) {
    if (token_count_of(*operands.query) != token_count_of(*operands.key))
      fail("it is causal, and may not be self-attention");
    const Expr past =
        operands.past_key != nullptr ? add_token_count(builder, operands.past_key) : scalar(builder, DType::kI64, 0);
    const Expr visible = add_causal_mask(add_token_count(builder, operands.query), add_token_count(builder, key), past);
    bias = plus(add_mask_bias(visible, operands.query->dtype()), bias);
  }
  const double scale = settings.get(attr::kScale) != 0 ? settings.get(attr::kScale)
                                                       : 1 / std::sqrt(head_size_of(*operands.query, heads));
  return {emit(builder, op::ScaledAttention, {operands.query, key, value, bias},
               {{attr::kHeads, heads}, {attr::kKvHeads, heads}, {attr::kScale, scale}}),
          add_heads_first(builder, key, heads), add_heads_first(builder, value, heads)};
}

// One of the tensors in [batch, tokens, heads, tensors, size].
Expr add_unpacked(Expr packed, int64_t index, int64_t count) {
  const auto width = packed->rank() == 5 ? (packed->dim(2) * packed->dim(4)).constant() : std::nullopt;
  if (!width || packed->dim(3) != count) fail("{} does not pack {} tensors", packed->type(), count);
  return apply(op::Reshape, gather(packed, 3, index), Ints{0, 0, *width});
}

// The bias holds those of query, key and value, one after the other.
void add_projection_bias(Expr bias, Operands& operands) {
  int64_t offset = 0;
  for (Expr* tensor : {&operands.query, &operands.key, &operands.value}) {
    const int64_t end = offset + head_size_of(**tensor, 1);
    if ((*tensor)->rank() != 3) fail("it has a bias beside projected keys");
    *tensor = plus(*tensor, slice(bias, 0, offset, end));
    offset = end;
  }
}

}  // namespace

Values expand_self_attention(const ContribNode& node) {
  if (node.input(4) != nullptr || node.input(6) != nullptr) fail("it has a past");
  const Expr packed = plus(matmul(node.required(0), node.required(1)), node.input(2));
  const Attributes& attributes = node.spec.attributes;
  const Expr widths = attributes.has(attr::contrib::kQkvHiddenSizes)
                          ? pack(node.builder, {attributes.get(attr::contrib::kQkvHiddenSizes)})
                          : nullptr;
  const Exprs parts = emit_all(node.builder, op::Split, {packed, widths}, {{attr::kAxis, 2}}, 3);
  return {add_attention(node, {parts[0], parts[1], parts[2], node.input(3), node.input(5)}).front()};
}

Values expand_multi_head_attention(const ContribNode& node) {
  if (node.input(8) != nullptr || node.input(9) != nullptr) fail("it shares a buffer between past and present");
  Operands operands{node.required(0), node.input(1), node.input(2), node.input(4),
                    node.input(5),    node.input(6), node.input(7)};
  if (operands.key == nullptr) {
    operands.query = add_unpacked(node.required(0), 0, 3);
    operands.key = add_unpacked(node.required(0), 1, 3);
    operands.value = add_unpacked(node.required(0), 2, 3);
  } else if (operands.value == nullptr) {
    operands.key = add_unpacked(node.required(1), 0, 2);
    operands.value = add_unpacked(node.required(1), 1, 2);
  }
  if (node.input(3) != nullptr) add_projection_bias(node.input(3), operands);
  return add_attention(node, operands);
}

}  // namespace cleave::onnx_format
