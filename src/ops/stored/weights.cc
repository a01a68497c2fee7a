#include "ops/stored/weights.h"

#include "base/error.h"
#include "ops/expr/tensors.h"

namespace cleave {
namespace {

// [panels, ..., K / 2, 16, 2] of int16 to [panels, ..., K, 16] of float32
Expr dequantised(Expr pairs, Expr scales) {
  if (scales == nullptr) fail("16-bit weights need scales");
  Ints shape = fixed_sizes(*static_cast<Value*>(pairs), 4);
  Ints perm = iota(0, std::ssize(shape));
  std::swap(perm[perm.size() - 2], perm.back());
  shape.pop_back();
  shape[shape.size() - 2] *= 2;
  return reshape(transpose(pairs, perm), {shape}).to(DType::kF32) * unsqueeze(scales, iota(1, std::ssize(shape) - 1));
}

}  // namespace

Ints fixed_sizes(const Value& weights, int64_t least_rank) {
  Ints sizes;
  for (const Dim size : weights.shape()) {
    if (!size.is_constant()) fail("the weights are {}, expected fixed sizes", weights.type());
    sizes.push_back(size.value());
  }
  if (std::ssize(sizes) < least_rank) fail("the weights are {}, expected {} axes or more", weights.type(), least_rank);
  return sizes;
}

Expr without_padding(Expr weights, int64_t axis, int64_t channels) {
  return channels % abi::kPanel == 0 ? weights : slice(weights, axis, 0, channels);
}

Values with_float_weights(Builder& builder, const Node& node, std::initializer_list<abi::Int16Weights> matrices) {
  Values inputs = node.inputs();
  for (const abi::Int16Weights& ports : matrices) {
    if (node.input(ports.values) == nullptr) continue;
    inputs[ports.values] = dequantised({builder, node.input(ports.values)}, {builder, node.input(ports.scales)});
    inputs[ports.scales] = nullptr;
    if (node.input(ports.headroom) != nullptr) inputs[ports.headroom] = nullptr;
  }
  return inputs;
}

Values with_float_weights(Builder& builder, const Node& node, std::initializer_list<abi::BlockedWeights> matrices) {
  Values inputs = node.inputs();
  for (const abi::BlockedWeights& ports : matrices) {
    if (node.input(ports.values) == nullptr) continue;
    if (node.input(ports.scales) == nullptr) fail("{} is missing", ports.scales.name);
    const int64_t panels = fixed_sizes(*node.input(ports.values), 4).front();
    const auto by_block = [&](const abi::Port& port) {
      return unsqueeze(Expr(builder, node.input(port)).to(DType::kF32), {2});
    };
    const Expr words = concat(halves_of({builder, node.input(ports.values)}), 3);
    const Expr codes = reshape(transpose(words, {0, 1, 3, 2}), {panels, -1, abi::int4::kBlock, abi::kPanel});
    const bool has_zero_points = node.input(ports.zero_points) != nullptr;
    const Expr steps = has_zero_points ? codes - by_block(ports.zero_points) : codes - abi::blocked::kZeroPoint;
    inputs[ports.values] = reshape(steps * by_block(ports.scales), {panels, -1, abi::kPanel});
    inputs[ports.scales] = nullptr;
    if (has_zero_points) inputs[ports.zero_points] = nullptr;
  }
  return inputs;
}

Exprs halves_of(Expr bytes) {
  const Expr whole = bytes.to(DType::kF32);
  const Expr high = floor(whole * (1.0 / 16));
  return {whole - high * 16, high};
}

}  // namespace cleave
