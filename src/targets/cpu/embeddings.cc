#include "targets/cpu/embeddings.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/expr/tensors.h"
#include "tensor/elements.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// For bytes. The scales then add an eighth, and the error is two thirds of that with one scale for a row.
constexpr int64_t kBlock = 32;

// `blocks` is [rows, blocks, elements], and the result has a 1 in place of the last.
Tensor scales_of(const Tensor& blocks, float largest_integer) {
  const auto fill = [=](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes table = sources[0].bytes();
    const int64_t length = sources[0].shape().back();
    for (int64_t block = 0; block < sources[0].count() / length; ++block) {
      float largest = 0;
      for (int64_t i = block * length; i < (block + 1) * length; ++i)
        largest = std::max(largest, std::abs(load_element<float>(table.data(), i)));
      store_element(out.data(), block, std::max(largest / largest_integer, std::numeric_limits<float>::min()));
    }
  };
  return Tensor::recipe(format("scales for {}", largest_integer), DType::kF32,
                        {blocks.shape()[0], blocks.shape()[1], 1}, {blocks}, fill);
}

template <class Integer>
void round_blocks(std::span<const Tensor> sources, std::span<std::byte> out) {
  const Bytes table = sources[0].bytes();
  const Bytes scales = sources[1].bytes();
  const int64_t length = sources[0].shape().back();
  for (int64_t block = 0; block < sources[1].count(); ++block) {
    const auto scale = load_element<float>(scales.data(), block);
    for (int64_t i = block * length; i < (block + 1) * length; ++i)
      store_element(out.data(), i, static_cast<Integer>(std::lrint(load_element<float>(table.data(), i) / scale)));
  }
}

bool picks_rows(const Use& use) {
  return use.user->is(op::Gather) && use.index == 0 && use.user->get(attr::kAxis) == 0;
}

}  // namespace

bool is_embedding(const Node& node) {
  constexpr int64_t kFewestEntries = 1 << 15;
  const Tensor* table = node.is(op::Gather) ? node.input(0)->constant() : nullptr;
  return table != nullptr && table->dtype() == DType::kF32 && table->rank() == 2 && table->shape()[1] >= kBlock &&
         table->count() >= kFewestEntries && node.input(1)->has_shape() &&
         std::ranges::all_of(node.input(0)->uses(), picks_rows);
}

Value* add_quantised_embedding(Builder& builder, const Node& gather_node, DType integers) {
  const Tensor& table = *gather_node.input(0)->constant();
  if (!is_finite(table)) throw_decline("an entry is infinite or NaN");
  const bool has_bytes = integers == DType::kI8;
  const int64_t width = table.shape()[1];
  const int64_t length = has_bytes && width % kBlock == 0 ? kBlock : width;
  const Tensor blocks = table.reshaped({table.shape()[0], width / length, length});
  const Tensor scales = scales_of(blocks, has_bytes ? INT8_MAX : INT16_MAX);
  const Tensor rounded = Tensor::recipe("rounded blocks", integers, blocks.shape(), {blocks, scales},
                                        has_bytes ? round_blocks<int8_t> : round_blocks<int16_t>);

  Value* indices = gather_node.input(1);
  const Expr rows = gather(constant(builder, rounded), 0, indices).to(DType::kF32);
  // A 0 keeps the size that the indices have there.
  Ints shape(indices->rank());
  shape.push_back(width);
  return apply(op::Reshape, rows * gather(constant(builder, scales), 0, indices), shape);
}

}  // namespace cleave
