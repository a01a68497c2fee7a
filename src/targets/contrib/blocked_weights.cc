#include "targets/contrib/blocked_weights.h"

#include <algorithm>

#include "ops/contrib_attributes.h"
#include "targets/contrib/contrib.h"

namespace cleave::contrib {

std::optional<LinearLayer> as_linear_layer(const Node& node) {
  const bool is_gemm = node.is(op::Gemm);
  if (!is_gemm && !node.is(op::MatMul)) return std::nullopt;
  if (is_gemm && (node.get(attr::kTransA) || node.get(attr::kAlpha) != 1 || node.get(attr::kBeta) != 1))
    return std::nullopt;
  LinearLayer layer{node.input(0), node.input(1), is_gemm && node.get(attr::kTransB), node.input(2)};
  if (!layer.weights->has_rank(2) || !layer.x->has_shape() || layer.x->rank() < 2) return std::nullopt;
  const Node* transpose = layer.weights->produced_by(op::Transpose);
  if (transpose != nullptr && transpose->get(attr::kPerm) == Ints{1, 0}) {
    layer.weights = transpose->input(0);
    layer.is_transposed = !layer.is_transposed;
  }
  return layer;
}

Ints shape_of_codes(const BlockLayout& layout) { return {layout.n, layout.blocks(), layout.block * layout.bits / 8}; }

Ints shape_of_zero_points(const BlockLayout& layout) { return {layout.n, (layout.blocks() * layout.bits + 7) / 8}; }

void pack_codes(const BlockLayout& layout, int64_t count, const std::function<int(int64_t column, int64_t i)>& code_at,
                std::span<std::byte> out) {
  std::ranges::fill(out, std::byte{0});
  const int64_t stride = std::ssize(out) / layout.n;
  for (int64_t column = 0; column < layout.n; ++column) {
    for (int64_t i = 0; i < count; ++i) {
      const int64_t bit = i * layout.bits;
      out[column * stride + bit / 8] |= static_cast<std::byte>(code_at(column, i) << bit % 8);
    }
  }
}

Node& add_blocked_product(Builder& builder, const LinearLayer& layer, const BlockedWeights& weights) {
  const BlockLayout& layout = weights.layout;
  const Values inputs{layer.x, builder.constant(weights.codes), builder.constant(weights.scales),
                      weights.zero_points ? builder.constant(*weights.zero_points) : nullptr};
  const Attributes attributes{{attr::contrib::kK, layout.k},
                              {attr::contrib::kN, layout.n},
                              {attr::contrib::kBits, layout.bits},
                              {attr::kBlockSize, layout.block}};
  return add_contrib(builder, "MatMulNBits", inputs, attributes, {{layer.x->dtype()}});
}

Value* add_layer_bias(Builder& builder, const LinearLayer& layer, const Node& product) {
  return layer.bias != nullptr ? builder.add(op::Add, {product.output(), layer.bias}) : product.output();
}

}  // namespace cleave::contrib
