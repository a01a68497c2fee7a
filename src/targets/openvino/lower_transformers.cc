// Normalisations and attention.
#include <cmath>
#include <limits>

#include "ops/attention.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

Expr normalised(Lowering& l, int64_t first_axis) {
  const Settings settings{
      {"eps", l.attributes.get(attr::kEpsilon)}, {"normalize_variance", "true"}, {"eps_mode", "INSIDE_SQRT"}};
  return l.layer({"MVN", 6}, {l.input(0), pack(l, {iota(first_axis - l.input(0)->rank(), 0)})}, settings);
}

Exprs layer_norm(Lowering& l) {
  Expr y = normalised(l, l.attributes.get(attr::kAxis));
  if (!is_filled_with(l.input(1), 1)) y = y * l.input(1);
  return {l.input(2) != nullptr && !is_filled_with(l.input(2), 0) ? y + l.input(2) : y};
}

Exprs instance_norm(Lowering& l) {
  const int64_t rank = l.input(0)->rank();
  return {normalised(l, 2) * along_axis(l.input(1), 1, rank) + along_axis(l.input(2), 1, rank)};
}

Exprs group_norm(Lowering& l) {
  const Settings settings{{"num_groups", l.attributes.get(attr::kNumGroups)},
                          {"epsilon", l.attributes.get(attr::kEpsilon)}};
  return {l.layer({"GroupNormalization", 12}, l.inputs(), settings)};
}

Exprs batch_norm(Lowering& l) {
  if (l.attributes.get(attr::kTrainingMode)) throw_decline("it is in training mode");
  return {l.layer({"BatchNormInference", 5}, l.inputs(), {{"epsilon", l.attributes.get(attr::kEpsilon)}})};
}

// No opset has it. This is the spelling that OpenVINO's plugins fuse.
Exprs rms_norm(Lowering& l) {
  const Expr x = bit_width(l.input(0)->dtype()) == 16 ? l.input(0).to(DType::kF32) : l.input(0);
  const Ints axes = iota(l.attributes.get(attr::kAxis) - x->rank(), 0);
  const Expr mean = apply(op::ReduceMean, power(x, 2), axes);
  const Expr inverse = power(sqrt(mean + l.attributes.get(attr::kEpsilon)), -1);
  return {l.input(1) * (x * inverse).to(l.input(1)->dtype())};
}

Exprs unit_vectors(Lowering& l) {
  const Expr length = reduce(l.attributes.get(attr::kP) == 1 ? op::ReduceL1 : op::ReduceL2, l.input(0),
                             {l.attributes.get(attr::kAxis)}, true);
  return {l.input(0) / where(equal(length, 0), 1, length)};
}

// Keys or values as [batch, heads, tokens, size], with a head for each of the query's.
Expr repeated_heads(Lowering& l, AttentionInput input) {
  const int64_t heads = l.attributes.get(attr::kHeads);
  const int64_t kv_heads = l.attributes.get(attr::kKvHeads);
  const Expr tensor = add_heads_first(l, l.input(input), kv_heads);
  if (kv_heads == heads) return tensor;
  const Expr copies = apply(op::Expand, unsqueeze(tensor, {2}), Ints{1, 1, heads / kv_heads, 1, 1});
  return apply(op::Reshape, copies, Ints{0, heads, -1, head_size_of(*tensor, kv_heads)});
}

// The layer only adds to the scores, and gives the query's batch.
void require_fit_with_attention_layer(Lowering& l) {
  constexpr float kAsGoodAsInfinite = -1e30F;
  const Value* bias = l.input(kScoreBias);
  const Value* keep = l.input(kScoreKeep);
  if (keep != nullptr && l.attributes.get(attr::kFill) > kAsGoodAsInfinite)
    throw_decline("its mask fills with a finite value");
  const Dim batch = l.input(kQuery)->dim(0);
  const auto widens = [&](Dim size) { return batch == 1 && size != 1; };
  for (const Value* mask : {bias, keep}) {
    if (mask != nullptr && mask->rank() == 4 && widens(mask->dim(0))) throw_decline("its mask widens the batch");
  }
  const auto is_broadcast = [&](const Value* other) {
    return widens(other->dim(0)) || (batch != 1 && other->dim(0) == 1);
  };
  if (is_broadcast(l.input(kKey)) || is_broadcast(l.input(kValue))) throw_decline("its batch broadcasts");
}

Exprs attention(Lowering& l) {
  require_fit_with_attention_layer(l);
  const Expr query = add_heads_first(l, l.input(kQuery), l.attributes.get(attr::kHeads));
  Exprs inputs{query, repeated_heads(l, kKey), repeated_heads(l, kValue)};
  const DType dtype = query->dtype();
  Expr mask = l.input(kScoreBias);
  if (Expr keep = l.input(kScoreKeep))
    mask = where(keep, mask != nullptr ? mask : scalar(l, dtype, 0), l.attributes.get(attr::kFill));
  if (mask != nullptr) inputs.push_back(mask = unsqueeze(mask, iota(0, 4 - mask->rank())));

  const float scale = l.attributes.get(attr::kScale);
  const bool is_usual_scale =
      std::fabs(scale * std::sqrt(static_cast<double>(query->dim(3).value())) - 1) < 2 * epsilon_of(DType::kF32);
  if (!is_usual_scale) {
    if (mask == nullptr) inputs.push_back(scalar(l, dtype, 0));
    inputs.push_back(scalar(l, dtype, scale));
  }
  const Type type{dtype, Shape{query->dim(0), query->dim(1), query->dim(2), inputs[kValue]->dim(3)}};
  Expr y = l.layer_giving({type}, {"ScaledDotProductAttention", 13}, inputs, {{"causal", "false"}}).front();
  if (mask != nullptr && l.attributes.get(attr::kZeroUndefinedRows)) {
    y = where(reduce(op::ReduceMax, mask > -HUGE_VAL, {3}, true), y, 0);
  }
  return {add_tokens_first(l, y)};
}

// In the spelling that OpenVINO's plugins fuse.
Exprs rotary(Lowering& l) {
  const int64_t heads = l.attributes.get(attr::kHeads);
  const int64_t half = head_size_of(*l.input(0), heads) / 2;
  const Expr x = add_heads_first(l, l.input(0), heads);
  const Expr turned = concat({slice(x, 3, half, INT64_MAX) * -1, slice(x, 3, 0, half)}, -1);
  const Expr y = x * unsqueeze(l.input(1), {1}) + turned * unsqueeze(l.input(2), {1});
  return {l.input(0)->rank() == 3 ? add_tokens_first(l, y) : y};
}

// ONNX's own operator, whose tables have an entry for each pair.
Exprs standard_rotary(Lowering& l) {
  if (l.node.inputs().size() < 3) throw_decline("its tables are missing");
  const bool is_flat = l.input(0)->rank() == 3;
  const Expr x = add_heads_first(l, l.input(0), l.node.get_or(attr::kNumHeads, 0));
  const int64_t stated_width = l.node.get_or(attr::kRotaryEmbeddingDim, 0);
  const int64_t width = stated_width > 0 ? stated_width : x->dim(3).constant().value_or(0);
  if (width == 0) throw_decline("the size of its heads is not fixed");
  const auto table = [&](size_t index) {
    const Expr rows = l.input(3) != nullptr ? gather(l.input(index), 0, l.input(3)) : l.input(index);
    return unsqueeze(slice(rows, 2, 0, width / 2), {1});
  };
  const bool is_interleaved = l.node.get_or(attr::kInterleaved, false);
  const auto half = [&](int64_t which) {
    if (!is_interleaved) return slice(x, 3, which * width / 2, (which + 1) * width / 2);
    return apply(op::Slice, x, Ints{which}, Ints{width}, Ints{3}, Ints{2});
  };
  const Expr cosines = table(1);
  const Expr sines = table(2);
  const Exprs turned{half(0) * cosines - half(1) * sines, half(0) * sines + half(1) * cosines};
  Expr y = is_interleaved ? apply(op::Reshape, stack(turned, 4), Ints{0, 0, 0, width}) : concat(turned, 3);
  if (x->dim(3) != width) y = concat({y, slice(x, 3, width, INT64_MAX)}, 3);
  return {is_flat ? add_tokens_first(l, y) : y};
}

}  // namespace

void add_transformer_lowerings(Lowerings& table) {
  table.add({
      {"LayerNormalization", layer_norm},
      {"InstanceNormalization", instance_norm},
      {"GroupNormalization", group_norm},
      {"BatchNormalization", batch_norm},
      {"RMSNormalization", rms_norm},
      {"LpNormalization", unit_vectors},
      {"ScaledAttention", attention},
      {"Rotary", rotary},
      {"RotaryEmbedding", standard_rotary},
  });
}

}  // namespace cleave::openvino
