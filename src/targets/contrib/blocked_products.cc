// Weights that arrive quantised keep their codes and scales, in a MatMulNBits that the provider takes.
#include "analysis/operands.h"
#include "ops/contrib_attributes.h"
#include "ops/foreign.h"
#include "targets/contrib/blocked_weights.h"
#include "targets/contrib/contrib.h"

namespace cleave::contrib {
namespace {

// Where a tensor has its entry for an input channel and an output column.
struct Indexing {
  int64_t at(int64_t channel, int64_t column) const { return channel / block * per_block + column * per_column; }
  std::string name() const { return format("{} {} {}", block, per_block, per_column); }

  // So many channels share an entry.
  int64_t block = 1;
  int64_t per_block = 0;
  int64_t per_column = 0;
};

Indexing matrix_indexing(const Ints& shape, bool is_transposed, int64_t block) {
  return is_transposed ? Indexing{block, 1, shape[1]} : Indexing{block, shape[1], 1};
}

// That of a DequantizeLinear's scales and zero points. Its `block` is K if a whole column shares them.
Indexing scale_indexing(const Node& dequantiser, bool is_transposed) {
  const Ints& weights = dequantiser.input(0)->constant()->shape();
  const Tensor& scales = *dequantiser.input(1)->constant();
  const int64_t k_axis = is_transposed ? 1 : 0;
  const int64_t axis = dequantiser.get_or(attr::kAxis, 1);
  const int64_t block = dequantiser.get_or(attr::kBlockSize, 0);
  if (block == 0 && scales.count() == 1) return {weights[k_axis], 0, 0};
  if (block == 0 && (axis == 1 - k_axis || axis == -1 - k_axis) && scales.shape() == Ints{weights[1 - k_axis]})
    return {weights[k_axis], 0, 1};
  if (block > 0 && (axis == k_axis || axis == k_axis - 2)) {
    Ints wanted = weights;
    wanted[k_axis] = (weights[k_axis] - 1) / block + 1;
    if (scales.shape() == wanted) return matrix_indexing(wanted, is_transposed, std::min(block, weights[k_axis]));
  }
  throw_decline("the scales are neither for whole columns nor for blocks along K");
}

// The longest of the usual blocks within which the scale stays the same.
int64_t block_within(int64_t shared, int64_t k) {
  constexpr int64_t kShortest = 16;
  for (int64_t block = 128; block >= kShortest; block /= 2) {
    if (shared % block == 0) return block;
  }
  if (shared < k) throw_decline("its blocks of {} are no multiple of {}", shared, kShortest);
  return kShortest;
}

// Flipping the top bit adds half the range to a signed integer.
int unsigned_code(const Bytes& bytes, DType dtype, int64_t index) {
  const int bits = bit_width(dtype);
  const int stored = static_cast<int>(bytes.data()[index * bits / 8]) >> (index * bits % 8) & ((1 << bits) - 1);
  return dtype == DType::kI4 || dtype == DType::kI8 ? stored ^ 1 << (bits - 1) : stored;
}

// `count` codes for each column: those of every `step`-th channel.
Tensor repacked(const Tensor& integers, const Indexing& indexing, const BlockLayout& layout, int64_t step,
                const Ints& shape) {
  const auto fill = [=](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes bytes = sources[0].bytes();
    const auto code_at = [&](int64_t column, int64_t i) {
      return unsigned_code(bytes, sources[0].dtype(), indexing.at(i * step, column));
    };
    pack_codes(layout, (layout.k + step - 1) / step, code_at, out);
  };
  return Tensor::recipe(format("codes by column {} {} {}", indexing.name(), step, layout.k), DType::kU8, shape,
                        {integers}, fill);
}

Tensor scales_by_block(const Tensor& scales, const Indexing& indexing, const BlockLayout& layout) {
  const auto fill = [=](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes bytes = sources[0].bytes();
    const int64_t size = bit_width(sources[0].dtype()) / 8;
    std::byte* to = out.data();
    for (int64_t column = 0; column < layout.n; ++column) {
      for (int64_t block = 0; block < layout.blocks(); ++block)
        to = std::copy_n(bytes.data() + indexing.at(block * layout.block, column) * size, size, to);
    }
  };
  return Tensor::recipe(format("scales by column {} {}", indexing.name(), layout.block), scales.dtype(),
                        {layout.n, layout.blocks()}, {scales}, fill);
}

BlockedWeights blocked_weights_of(const Node& dequantiser, bool is_transposed) {
  const Tensor& integers = *dequantiser.input(0)->constant();
  const DType dtype = integers.dtype();
  const bool is_signed = dtype == DType::kI4 || dtype == DType::kI8;
  if ((!is_signed && dtype != DType::kU4 && dtype != DType::kU8) || integers.count() == 0)
    throw_decline("the weights are {}, not integers of 4 or 8 bits", dequantiser.input(0)->type());
  const Tensor* scales = dequantiser.input(1)->constant();
  if (scales == nullptr || scales->dtype() != dequantiser.output()->dtype() || !is_float(scales->dtype()))
    throw_decline("the scales are not constants of the result's type");
  const Tensor* zeros = dequantiser.input(2) != nullptr ? dequantiser.input(2)->constant() : nullptr;
  if (dequantiser.input(2) != nullptr &&
      (zeros == nullptr || zeros->count() != scales->count() || zeros->dtype() != dtype))
    throw_decline("the zero points are not constants, one for each scale");

  const Indexing indexing = scale_indexing(dequantiser, is_transposed);
  const int64_t k = integers.shape()[is_transposed ? 1 : 0];
  const BlockLayout layout{bit_width(dtype), block_within(indexing.block, k), k, integers.count() / k};
  const Indexing elements = matrix_indexing(integers.shape(), is_transposed, 1);
  BlockedWeights weights{layout, repacked(integers, elements, layout, 1, shape_of_codes(layout)),
                         scales_by_block(*scales, indexing, layout)};
  if (zeros != nullptr) {
    weights.zero_points = repacked(*zeros, indexing, layout, layout.block, shape_of_zero_points(layout));
  } else if (!is_signed) {
    weights.zero_points = Tensor::filled(DType::kU8, shape_of_zero_points(layout), 0);
  }
  return weights;
}

// MatMul(x, DequantizeLinear(codes, scales, zero points))  =>  MatMulNBits, and the same for Gemm
Outcome use_matmul_nbits(const Limits& limits, const Node& root, Patch& patch) {
  const std::optional<LinearLayer> layer = as_linear_layer(root);
  const Node* dequantiser = layer ? layer->weights->produced_by(op::DequantizeLinear) : nullptr;
  if (!layer || dequantiser == nullptr || dequantiser->input(0)->constant() == nullptr) return no_match();
  if (is_dequantised(layer->x)) return decline("its input is quantised too, so a runtime may multiply integers");
  const Node& product = add_blocked_product(patch, *layer, blocked_weights_of(*dequantiser, layer->is_transposed));
  return patch.replace(root, add_layer_bias(patch, *layer, within(limits, product)));
}

// MatMulNBits<accuracy_level>(x, ..., bias)  =>  MatMulNBits(x, ...) + bias, if the provider takes only that
//
// The level only permits a less exact product, so it always goes.
Outcome fit_matmul_nbits(const Limits& limits, const Node& root, Patch& patch) {
  constexpr size_t kBias = 5;
  Values inputs = root.inputs();
  Value* bias = root.input(kBias) != nullptr && !limits(root).empty() ? std::exchange(inputs[kBias], nullptr) : nullptr;
  if (bias == nullptr && !root.has(attr::contrib::kAccuracyLevel)) return no_match();
  Attributes attributes = root.attributes();
  attributes.erase(attr::contrib::kAccuracyLevel);
  Value* product = add_contrib(patch, "MatMulNBits", inputs, attributes, {root.output()->type()}).output();
  return patch.replace(root, bias != nullptr ? patch.add(op::Add, {product, bias}) : product);
}

}  // namespace

Rule dequantised_weights_rule(const Limits& limits) {
  return {"use-matmul-nbits",       "a product of floats and dequantised weights of 4 or 8 bits is MatMulNBits",
          {&op::MatMul, &op::Gemm}, with_limits(use_matmul_nbits, limits),
          RuleKind::kLowering,
          /*may_grow_file=*/true};
}

Rules blocked_product_rules(const Limits& limits) {
  return {dequantised_weights_rule(limits),
          {"fit-matmul-nbits",
           "for a GPU, a MatMulNBits computes in floats, and leaves its bias to an Add if it must",
           {&matmul_nbits()},
           with_limits(fit_matmul_nbits, limits),
           RuleKind::kLowering}};
}

}  // namespace cleave::contrib
