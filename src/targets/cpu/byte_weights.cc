#include "targets/cpu/byte_weights.h"

#include <cstring>

#include "ops/quantised.h"
#include "ops/stored/definition.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

namespace stored = abi::int8;
using abi::kPanel;

constexpr int64_t kPerWord = 4;

// [K, channels] to [panels, padded K / 4, 16, 4]
Tensor packed_bytes(const Tensor& matrix) {
  const int64_t k = matrix.shape()[0];
  const int64_t channels = matrix.shape()[1];
  const int64_t lines = (k + stored::kPaddedTo - 1) / stored::kPaddedTo * stored::kPaddedTo / kPerWord;
  const auto fill = [=](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes bytes = sources[0].bytes();
    std::memset(out.data(), 0, out.size());
    for (int64_t row = 0; row < k; ++row) {
      const std::byte* from = bytes.data() + row * channels;
      std::byte* to = out.data() + row / kPerWord * kPanel * kPerWord + row % kPerWord;
      for (int64_t column = 0; column < channels; ++column)
        to[(column / kPanel * lines * kPanel + column % kPanel) * kPerWord] = from[column];
    }
  };
  return Tensor::recipe("pack bytes", DType::kI8, {(channels + kPanel - 1) / kPanel, lines, kPanel, kPerWord}, {matrix},
                        fill);
}

Tensor column_sums(const Tensor& matrix, int64_t panels) {
  const int64_t channels = matrix.shape()[1];
  const Bytes bytes = matrix.bytes();
  Ints sums(panels * kPanel);
  for (const std::byte* row = bytes.data(); row != bytes.data() + bytes.size(); row += channels) {
    for (int64_t column = 0; column < channels; ++column) sums[column] += static_cast<int8_t>(row[column]);
  }
  return Tensor::of_ints(DType::kI32, {panels, kPanel}, sums);
}

// Weights as Conv has them, to [K, channels] with the taps first.
Tensor as_matrix(const Tensor& filters) {
  Ints perm = iota(2, filters.rank());
  perm.insert(perm.end(), {1, 0});
  return transposed(filters, perm).reshaped({filters.count() / filters.shape()[0], filters.shape()[0]});
}

}  // namespace

Values add_byte_weights(Builder& builder, const Node& product) {
  const Tensor* weights = product.input(kQuantisedWeights)->constant();
  const Tensor* by_channel = product.input(kQuantisedScales)->constant();
  if (weights == nullptr || by_channel == nullptr) throw_decline("the weights are not constant");
  const Tensor matrix = product.is(op::QuantisedConv) ? as_matrix(*weights) : *weights;
  const Tensor packed = packed_bytes(matrix);
  const int64_t panels = packed.shape()[0];
  std::vector<double> scales = by_channel->to_doubles();
  scales.resize(panels * kPanel);

  const Values inputs{product.input(kQuantisedData), builder.constant(packed), product.input(kQuantisedBias)};
  Value* by_column = builder.constant(Tensor::of_doubles(DType::kF32, {panels, kPanel}, scales));
  return inputs_with(inputs_with(inputs, stored::kWeights.scales, by_column), stored::kWeights.column_sums,
                     builder.constant(column_sums(matrix, panels)));
}

}  // namespace cleave
