// Quantisers, in the forms from which OpenVINO's plugins choose integer kernels.
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

Value* fake_quantize(Lowering& l, Value* x, const Values& limits, int64_t levels) {
  Values inputs{x};
  for (Value* limit : limits)
    inputs.push_back(limit->has_rank(0) ? limit : l.unsqueeze(limit, iota(0, x->rank() - limit->rank())));
  return l
      .layer_giving({{x->dtype(), x->type().shape}}, {"FakeQuantize"}, inputs,
                    {{"levels", levels}, {"auto_broadcast", "numpy"}})
      .front();
}

// A scale or zero point, shaped to broadcast against the input.
Value* spread(Lowering& l, Value* parameter) {
  Value* x = l.input(0);
  if (product(parameter->shape()) == 1) return l.as_scalar(parameter);
  const int64_t axis = normalise_axis(l.node.get_or(attr::kAxis, 1), x->rank());
  const int64_t block = l.node.get_or(attr::kBlockSize, 0);
  if (block > 0) return l.gather(parameter, axis, l.over(l.range(l.size(x, axis)), block));
  return l.unsqueeze(parameter, iota(1, x->rank() - axis));
}

Values dequantise(Lowering& l) {
  const DType dtype = l.input(1)->dtype();
  Value* y = l.cast(l.input(0), dtype);
  if (l.input(2) != nullptr && !is_filled_with(l.input(2), 0)) y = l.minus(y, spread(l, l.cast(l.input(2), dtype)));
  return {l.cast(l.times(y, spread(l, l.input(1))), l.result_type().dtype)};
}

Values quantise(Lowering& l) {
  const DType stored = l.result_type().dtype;
  if (!is_integer(stored) || bit_width(stored) > 16) throw_decline("it quantises to {}", stored);
  const int64_t levels = int64_t{1} << bit_width(stored);
  const int64_t lowest = is_signed_integer(stored) ? -levels / 2 : 0;
  const DType dtype = l.input(1)->dtype();
  Value* zero = l.input(2) != nullptr ? spread(l, l.cast(l.input(2), dtype)) : l.scalar(dtype, 0);
  Value* scale = spread(l, l.input(1));
  Value* x = l.cast(l.input(0), dtype);
  // FakeQuantize wants its limits to be constant, and to vary along one axis at most.
  if (l.input(1)->constant() == nullptr || l.node.get_or(attr::kBlockSize, 0) > 0) {
    return {l.cast(l.clip(l.plus(l.add(op::Round, {l.over(x, scale)}), zero), lowest, lowest + levels - 1), stored)};
  }
  Value* first = l.scalar(dtype, lowest);
  Value* last = l.scalar(dtype, lowest + levels - 1);
  const Values limits{l.times(l.minus(first, zero), scale), l.times(l.minus(last, zero), scale), first, last};
  return {l.cast(fake_quantize(l, x, limits, levels), stored)};
}

Values quantise_dynamically(Lowering& l) {
  constexpr int kHighest = 255;
  Value* x = l.input(0);
  Value* low = l.apply(op::Min, l.add(op::ReduceMin, {x}, {{attr::kKeepdims, false}}), 0);
  Value* high = l.apply(op::Max, l.add(op::ReduceMax, {x}, {{attr::kKeepdims, false}}), 0);
  Value* scale = l.where(l.apply(op::Equal, low, high), 1, l.over(l.minus(high, low), kHighest));
  Value* zero = l.cast(l.add(op::Round, {l.clip(l.over(l.add(op::Neg, {low}), scale), 0, kHighest)}), DType::kU8);
  return {l.add(op::QuantizeLinear, {x, scale, zero}), scale, zero};
}

Values integer_product(Lowering& l) {
  const auto centred = [&](size_t index) {
    Value* x = l.cast(l.input(index), DType::kI32);
    if (l.input(index + 2) == nullptr) return x;
    Value* zero = l.cast(l.input(index + 2), DType::kI32);
    if (product(zero->shape()) == 1) return l.minus(x, l.as_scalar(zero));
    return l.minus(x, index == 0 && zero->has_rank(1) ? l.unsqueeze(zero, {1}) : zero);
  };
  return {l.add(op::MatMul, {centred(0), centred(1)})};
}

// In float32, which is exact while the sums stay below 2^24. For long sums the image is split into digits of 4 bits.
Values integer_convolution(Lowering& l) {
  constexpr int64_t kLongestExactSum = (1 << 24) / (255 * 255);
  constexpr int kBase = 16;
  const auto centred = [&](size_t index) {
    Value* x = l.cast(l.input(index), DType::kF32);
    if (l.input(index + 2) == nullptr) return x;
    Value* zero = l.cast(l.input(index + 2), DType::kF32);
    return l.minus(x, zero->has_rank(1) ? l.unsqueeze(zero, iota(1, x->rank())) : zero);
  };
  Value* image = centred(0);
  Value* weights = centred(1);
  const auto convolved = [&](Value* x) {
    return l.cast(l.add(op::Round, {l.add(op::Conv, {x, weights}, l.attributes)}), DType::kI32);
  };
  if (product(std::span(weights->shape()).subspan(1)).upper_bound() <= kLongestExactSum) return {convolved(image)};
  Value* high = l.add(op::Round, {l.over(image, kBase)});
  Value* low_sums = convolved(l.minus(image, l.times(high, kBase)));
  return {l.plus(l.times(convolved(high), kBase), low_sums)};
}

// The float operator between quantisers, which OpenVINO turns back into an integer kernel.
Values quantised_layer(Lowering& l) {
  constexpr size_t kBias = 8;
  if (l.node.inputs().size() < kBias) throw_decline("it has only {} inputs", l.node.inputs().size());
  const bool convolves = l.node.op().name == "QLinearConv";
  const auto dequantised = [&](size_t first, int64_t axis) {
    return l.add(op::DequantizeLinear, {l.input(first), l.input(first + 1), l.input(first + 2)}, {{attr::kAxis, axis}});
  };
  Values operands{dequantised(0, convolves ? 1 : -2), dequantised(3, convolves ? 0 : -1)};
  if (l.input(kBias) != nullptr)
    operands.push_back(l.times(l.cast(l.input(kBias), DType::kF32), l.times(l.input(1), l.input(4))));
  return {l.add(op::QuantizeLinear,
                {l.add(convolves ? op::Conv : op::MatMul, operands, l.attributes), l.input(6), l.input(7)})};
}

Values quantiser(Lowering& l) {
  return {fake_quantize(l, l.input(0), {l.node.inputs().begin() + 1, l.node.inputs().end()},
                        l.attributes.get(attr::kLevels))};
}

}  // namespace

void add_quantiser_lowerings(Lowerings& table) {
  table.add({
      {"FakeQuantize", quantiser},
      {"QuantizeLinear", quantise},
      {"DequantizeLinear", dequantise},
      {"DynamicQuantizeLinear", quantise_dynamically},
      {"QLinearConv QLinearMatMul", quantised_layer},
      {"MatMulInteger", integer_product},
      {"ConvInteger", integer_convolution},
  });
}

}  // namespace cleave::openvino
