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

Expr needed_input(Builder& builder, const Node& node, const abi::Port& port) {
  if (node.input(port) == nullptr) fail("{} is missing", port.name);
  return {builder, node.input(port)};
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

Exprs halves_of(Expr bytes) {
  const Expr whole = bytes.to(DType::kF32);
  const Expr high = floor(whole * (1.0 / 16));
  return {whole - high * 16, high};
}

}  // namespace cleave
