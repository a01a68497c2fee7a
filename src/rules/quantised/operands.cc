#include "rules/quantised/operands.h"

#include <algorithm>
#include <cmath>

#include "abi/parts.h"
#include "ops/ops.h"
#include "ops/queries.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

bool is_byte(DType dtype) { return dtype == DType::kU8 || dtype == DType::kI8; }

Tensor by_channel(const Value& value, int64_t channels, std::string_view what) {
  const Tensor* tensor = value.constant();
  if (tensor == nullptr) throw_decline("its {} are not constant", what);
  if (tensor->count() != 1 && tensor->count() != channels)
    throw_decline("its {} are {}, expected one or {}", what, value.type(), channels);
  return broadcast_to(tensor->reshaped({tensor->count()}), {channels});
}

// Calls visit(index, weight - zero point).
template <class Visit>
void for_each_difference(const Tensor& weights, const Ints& zero_points, int64_t axis, const Visit& visit) {
  const Bytes bytes = weights.bytes();
  const bool is_signed = weights.dtype() == DType::kI8;
  const int64_t run = product(std::span(weights.shape()).subspan(axis + 1));
  for (int64_t index = 0; index < weights.count();) {
    for (const int64_t zero_point : zero_points) {
      for (const int64_t end = index + run; index < end; ++index) {
        const std::byte byte = bytes.data()[index];
        visit(index, (is_signed ? int64_t{static_cast<int8_t>(byte)} : static_cast<uint8_t>(byte)) - zero_point);
      }
    }
  }
}

}  // namespace

Grid grid_of(const Node& node) {
  const bool quantises = node.is(op::QuantizeLinear);
  const Value& integers = quantises ? *node.output() : *node.input(0);
  const Value& floats = quantises ? *node.input(0) : *node.output();
  if (!is_byte(integers.dtype())) throw_decline("the activations are {}, not bytes", integers.dtype());
  if (floats.dtype() != DType::kF32 || node.input(1)->dtype() != DType::kF32 || node.has(attr::kPrecision))
    throw_decline("it does not compute in f32");
  const std::optional<double> scale = single_element(node.input(1));
  const std::optional<double> zero_point = node.input(2) != nullptr ? single_element(node.input(2)) : 0.0;
  if (!scale || !zero_point) throw_decline("the activations do not have one constant scale and zero point");
  const auto step = static_cast<float>(*scale);
  if (step < 0 || !std::isnormal(step) || !std::isnormal(1 / step)) throw_decline("the scale is {}", step);
  return {step, static_cast<int64_t>(*zero_point) + (integers.dtype() == DType::kI8 ? 128 : 0)};
}

Attributes static_quantiser(const Grid& grid) {
  return {{abi::int8::kQuantiser, std::string(abi::int8::kStatic)},
          {abi::int8::kInputScale, grid.scale},
          {abi::int8::kInputZeroPoint, grid.zero_point}};
}

Tensor scales_by_channel(const Value& scales, int64_t channels) {
  if (scales.dtype() != DType::kF32) throw_decline("its scales are {}, not f32", scales.dtype());
  return by_channel(scales, channels, "scales");
}

Tensor zero_points_by_channel(const Value& weights, const Value* zero_points, int64_t channels) {
  return zero_points != nullptr ? by_channel(*zero_points, channels, "zero points")
                                : Tensor::filled(weights.dtype(), {channels}, 0);
}

Tensor signed_weights(const Value& weights, const Value* zero_points, int64_t axis) {
  const Tensor* stored = weights.constant();
  if (stored == nullptr) throw_decline("the weights are not constant");
  if (!is_byte(stored->dtype()) || stored->count() == 0) throw_decline("the weights are {}", weights.type());
  const int64_t channels = stored->shape().at(axis);
  const Tensor zeros = zero_points_by_channel(weights, zero_points, channels);
  if (stored->dtype() == DType::kI8 && all_equal_to(zeros.to_ints(), 0)) return *stored;

  for_each_difference(*stored, zeros.to_ints(), axis, [](int64_t /*index*/, int64_t difference) {
    if (difference < INT8_MIN || difference > INT8_MAX) throw_decline("the weights are not symmetric about 0");
  });
  const auto fill = [axis](std::span<const Tensor> sources, std::span<std::byte> out) {
    for_each_difference(sources[0], sources[1].to_ints(), axis,
                        [&](int64_t index, int64_t difference) { out[index] = static_cast<std::byte>(difference); });
  };
  return Tensor::recipe(format("less zero points {}", axis), DType::kI8, stored->shape(), {*stored, zeros}, fill);
}

Tensor dequantised_vector(const Node& node) {
  const Tensor* integers = node.input(0)->constant();
  if (integers == nullptr || integers->rank() > 1 || !is_integer(integers->dtype()) ||
      node.get_or(attr::kBlockSize, 0) != 0 || node.output()->dtype() != DType::kF32) {
    throw_decline("{} is not a constant vector of integers", node.input(0)->type());
  }
  std::vector<double> numbers = integers->to_doubles();
  const std::vector<double> scales = scales_by_channel(*node.input(1), integers->count()).to_doubles();
  const std::vector<double> zeros = node.input(2) != nullptr
                                        ? by_channel(*node.input(2), integers->count(), "zero points").to_doubles()
                                        : std::vector(numbers.size(), 0.0);
  for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = (numbers[i] - zeros[i]) * scales[i];
  return Tensor::of_doubles(DType::kF32, integers->shape(), numbers);
}

}  // namespace cleave
