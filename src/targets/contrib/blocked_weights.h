// Linear layers, and their weights in the form of MatMulNBits.
#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace cleave::contrib {

// x @ weights + bias, as a MatMul or a Gemm spells it.
struct LinearLayer {
  Value* x;
  // A matrix, without any Transpose before the product.
  Value* weights;
  // Whether that matrix is [N, K].
  bool is_transposed;
  // Null if there is none.
  Value* bias;
};
// Empty for any other node, and for a Gemm that scales or that transposes x.
std::optional<LinearLayer> as_linear_layer(const Node& node);

struct BlockLayout {
  int64_t blocks() const { return (k + block - 1) / block; }

  int64_t bits;
  // So many neighbours along K share a scale and a zero point.
  int64_t block;
  int64_t k;
  int64_t n;
};

// Each weight is (code - zero point) * scale.
struct BlockedWeights {
  BlockLayout layout;
  // uint8 [N, blocks, bytes of a block]
  Tensor codes;
  // [N, blocks], in the type of x.
  Tensor scales;
  // uint8 [N, bytes of a row]. Without them each is half the range of a code.
  std::optional<Tensor> zero_points;
};

Ints shape_of_codes(const BlockLayout& layout);
Ints shape_of_zero_points(const BlockLayout& layout);

// Stores `count` codes for each of the N columns, low bits first. The columns share `out` evenly, and end in zeros.
void pack_codes(const BlockLayout& layout, int64_t count, const std::function<int(int64_t column, int64_t i)>& code_at,
                std::span<std::byte> out);

// The layer's product, without its bias.
Node& add_blocked_product(Builder& builder, const LinearLayer& layer, const BlockedWeights& weights);
// That product's result with the bias.
Value* add_layer_bias(Builder& builder, const LinearLayer& layer, const Node& product);

}  // namespace cleave::contrib
