// Keys share a large mean, which would take the range of a byte. Taking it out moves all of a query's scores alike, so
// the softmax stays the same.
#include "targets/cpu/int8_attention.h"

#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "ops/stored/definition.h"
#include "ops/stored/heads.h"
#include "targets/cpu/rotated_layer.h"
#include "tensor/recipes.h"

namespace cleave {

std::string why_no_byte_scores(const Node& attention) {
  // A fill that is not far below every score would not move with them.
  constexpr float kHighestFill = -1e30F;
  if (attention.get(abi::kHeadSize) % abi::attention::kRotation != 0)
    return format("the size of its heads is no multiple of {}", abi::attention::kRotation);
  if (attention.input(abi::attention::kKeep) != nullptr && attention.get(abi::attention::kFill) > kHighestFill)
    return "its mask fills in a score that may count";
  const Value& query = *attention.input(abi::attention::kQuery);
  const Value& key = *attention.input(abi::attention::kKey);
  if (!query.has_shape() || !key.has_shape()) return "the rank of its queries or keys is not known";
  // The samples of a decoder are whole texts, but each step of generating would round all its keys for one query.
  const Dim queries = token_count_of(query);
  return queries.is_constant() || queries == token_count_of(key) ? "" : "it may have few queries for many keys";
}

Value* add_first_keys(Builder& builder, const Node& attention) {
  const int64_t width = attention.get(abi::attention::kKvHeads) * attention.get(abi::kHeadSize);
  const Expr keys = slice({builder, add_unpacked(builder, attention, abi::attention::kKey, width)}, 0, 0, 1);
  return reshape(keys->rank() == 4 ? transpose(keys, {0, 2, 1, 3}) : keys, {-1, width});
}

Experiment::Form form_with_byte_scores(const ChannelStatistics& keys) {
  const Tensor centre = Tensor::of_doubles(DType::kF32, {std::ssize(keys.mean)}, keys.mean);
  if (!is_finite(centre)) throw_decline("a key is infinite or NaN");
  return [centre](Builder& builder, const Node& attention) {
    const int64_t size = attention.get(abi::kHeadSize);
    const Tensor signs = Tensor::of_doubles(DType::kF32, {size}, with_random_signs(std::vector(size, 1.0)));
    Values inputs = inputs_with(attention.inputs(), abi::attention::kKeyCentre, builder.constant(centre));
    inputs = inputs_with(inputs, abi::attention::kSigns, builder.constant(signs));
    return builder.add(op::AttentionInt8, inputs, attention.attributes().with({{abi::attention::kInt16, true}}));
  };
}

}  // namespace cleave
