// Quantisers, in the forms from which OpenVINO's plugins choose integer kernels.
#include <algorithm>

#include "analysis/blocked_product.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

Expr fake_quantize(Lowering& l, Expr x, const Exprs& limits, int64_t levels) {
  Exprs inputs{x};
  for (Expr limit : limits)
    inputs.push_back(limit->has_rank(0) ? limit : unsqueeze(limit, iota(0, x->rank() - limit->rank())));
  return l
      .layer_giving({{x->dtype(), x->type().shape}}, {"FakeQuantize"}, inputs,
                    {{"levels", levels}, {"auto_broadcast", "numpy"}})
      .front();
}

// A scale or zero point, shaped to broadcast against the input.
Expr spread(Lowering& l, Expr parameter) {
  const Expr x = l.input(0);
  if (product(parameter->shape()) == 1) return as_scalar(parameter);
  const int64_t axis = normalise_axis(l.node.get_or(attr::kAxis, 1), x->rank());
  const int64_t block = l.node.get_or(attr::kBlockSize, 0);
  if (block > 0) return gather(parameter, axis, arange(l, x.size(axis)) / block);
  return unsqueeze(parameter, iota(1, x->rank() - axis));
}

Exprs dequantise(Lowering& l) {
  const DType dtype = l.input(1)->dtype();
  Expr y = l.input(0).to(dtype);
  if (l.input(2) != nullptr && !is_filled_with(l.input(2), 0)) y = y - spread(l, l.input(2).to(dtype));
  return {(y * spread(l, l.input(1))).to(l.result_type().dtype)};
}

Exprs quantise(Lowering& l) {
  const DType stored = l.result_type().dtype;
  if (!is_integer(stored) || bit_width(stored) > 16) throw_decline("it quantises to {}", stored);
  const int64_t levels = int64_t{1} << bit_width(stored);
  const int64_t lowest = is_signed_integer(stored) ? -levels / 2 : 0;
  const DType dtype = l.input(1)->dtype();
  const Expr zero = l.input(2) != nullptr ? spread(l, l.input(2).to(dtype)) : scalar(l, dtype, 0);
  const Expr scale = spread(l, l.input(1));
  const Expr x = l.input(0).to(dtype);
  // FakeQuantize wants its limits to be constant, and to vary along one axis at most.
  if (l.input(1)->constant() == nullptr || l.node.get_or(attr::kBlockSize, 0) > 0) {
    return {clip(apply(op::Round, x / scale) + zero, lowest, lowest + levels - 1).to(stored)};
  }
  const Expr first = scalar(l, dtype, lowest);
  const Expr last = scalar(l, dtype, lowest + levels - 1);
  const Exprs limits{(first - zero) * scale, (last - zero) * scale, first, last};
  return {fake_quantize(l, x, limits, levels).to(stored)};
}

Exprs quantise_dynamically(Lowering& l) {
  constexpr int kHighest = 255;
  const Expr x = l.input(0);
  const Expr low = minimum(emit(l, op::ReduceMin, {x}, {{attr::kKeepdims, false}}), 0);
  const Expr high = maximum(emit(l, op::ReduceMax, {x}, {{attr::kKeepdims, false}}), 0);
  const Expr scale = where(equal(low, high), 1, (high - low) / kHighest);
  const Expr zero = apply(op::Round, clip(-low / scale, 0, kHighest)).to(DType::kU8);
  return {apply(op::QuantizeLinear, x, scale, zero), scale, zero};
}

Exprs integer_product(Lowering& l) {
  const auto centred = [&](size_t index) {
    const Expr x = l.input(index).to(DType::kI32);
    if (l.input(index + 2) == nullptr) return x;
    const Expr zero = l.input(index + 2).to(DType::kI32);
    if (product(zero->shape()) == 1) return x - as_scalar(zero);
    return x - (index == 0 && zero->has_rank(1) ? unsqueeze(zero, {1}) : zero);
  };
  return {matmul(centred(0), centred(1))};
}

// In float32, which is exact while the sums stay below 2^24. For long sums the image is split into digits of 4 bits.
Exprs integer_convolution(Lowering& l) {
  constexpr int64_t kLongestExactSum = (1 << 24) / (255 * 255);
  constexpr int kBase = 16;
  const auto centred = [&](size_t index) {
    const Expr x = l.input(index).to(DType::kF32);
    if (l.input(index + 2) == nullptr) return x;
    const Expr zero = l.input(index + 2).to(DType::kF32);
    return x - (zero->has_rank(1) ? unsqueeze(zero, iota(1, x->rank())) : zero);
  };
  const Expr image = centred(0);
  const Expr weights = centred(1);
  const auto convolved = [&](Expr x) {
    return apply(op::Round, emit(l, op::Conv, {x, weights}, l.attributes)).to(DType::kI32);
  };
  if (product(std::span(weights->shape()).subspan(1)).upper_bound() <= kLongestExactSum) return {convolved(image)};
  const Expr high = apply(op::Round, image / kBase);
  const Expr low_sums = convolved(image - high * kBase);
  return {convolved(high) * kBase + low_sums};
}

// The float operator between quantisers, which OpenVINO turns back into an integer kernel.
Exprs quantised_layer(Lowering& l) {
  constexpr size_t kBias = 8;
  if (l.node.inputs().size() < kBias) throw_decline("it has only {} inputs", l.node.inputs().size());
  const bool convolves = l.node.op().name == "QLinearConv";
  const auto dequantised = [&](size_t first, int64_t axis) {
    return emit(l, op::DequantizeLinear, {l.input(first), l.input(first + 1), l.input(first + 2)},
                {{attr::kAxis, axis}});
  };
  Exprs operands{dequantised(0, convolves ? 1 : -2), dequantised(3, convolves ? 0 : -1)};
  if (l.input(kBias) != nullptr) operands.push_back(l.input(kBias).to(DType::kF32) * (l.input(1) * l.input(4)));
  return {apply(op::QuantizeLinear, emit(l, convolves ? op::Conv : op::MatMul, operands, l.attributes), l.input(6),
                l.input(7))};
}

// MatMulNBits. The codes stay as they are, in the pattern from which OpenVINO reads compressed weights.
Exprs blocked_product(Lowering& l) {
  using enum nbits::Input;
  const nbits::BlockSizes sizes = nbits::block_sizes(l.node);
  const auto [columns, k, block, bits] = sizes;
  const int64_t blocks = sizes.blocks();
  const DType dtype = l.input(kData)->dtype();
  const auto unpacked = [&](nbits::Input input, const Ints& shape) {
    const Tensor* bytes = l.input(input) != nullptr ? l.input(input)->constant() : nullptr;
    if (bytes == nullptr || bytes->dtype() != DType::kU8 || bytes->count() * 8 / sizes.bits != product(shape))
      throw_decline("its input {} is not a constant with a code for each of {}", static_cast<int>(input),
                    to_string(shape));
    return constant(l, Tensor(sizes.bits == 4 ? DType::kU4 : DType::kU8, shape, bytes->bytes())).to(dtype);
  };
  Expr zero_points = scalar(l, dtype, 1 << (bits - 1));
  if (l.input(kZeroPoints) != nullptr) {
    // Those of each column start on a byte.
    const int64_t stored = (blocks * bits + 7) / 8 * 8 / bits;
    zero_points = unpacked(kZeroPoints, {columns, stored, 1});
    if (stored != blocks) zero_points = slice(zero_points, 1, 0, blocks);
  }
  const Expr steps = unpacked(kCodes, {columns, blocks, block}) - zero_points;
  Expr weights = reshape(steps * reshape(l.input(kScales), {columns, blocks, 1}), {columns, blocks * block});
  if (blocks * block != k) weights = slice(weights, 1, 0, k);
  const Expr sums = l.layer({"MatMul"}, {l.input(kData), weights},
                            {Lowering::truth("transpose_a", false), Lowering::truth("transpose_b", true)});
  return {l.input(kBias) != nullptr ? sums + l.input(kBias) : sums};
}

Exprs quantiser(Lowering& l) {
  return {
      fake_quantize(l, l.input(0), {l.input(1), l.input(2), l.input(3), l.input(4)}, l.attributes.get(attr::kLevels))};
}

}  // namespace

void add_quantiser_lowerings(Lowerings& table) {
  table.add({
      {"FakeQuantize", quantiser},
      {"QuantizeLinear", quantise},
      {"DequantizeLinear", dequantise},
      {"DynamicQuantizeLinear", quantise_dynamically},
      {"QLinearConv QLinearMatMul", quantised_layer},
      {"MatMulNBits", blocked_product},
      {"MatMulInteger", integer_product},
      {"ConvInteger", integer_convolution},
  });
}

}  // namespace cleave::openvino
