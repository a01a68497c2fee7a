#include "targets/htp/qdq/encoding.h"

#include <algorithm>

#include "ops/ops.h"
#include "tensor/elements.h"
#include "tensor/recipes.h"

namespace cleave::htp {
namespace {

// A tensor of zeros needs a scale too, and the HTP's multipliers cannot span any ratio of scales.
constexpr double kNarrowestRange = 1e-4;

std::pair<double, double> limits_of(DType type) {
  const double count = std::ldexp(1, bit_width(type));
  return is_signed_integer(type) ? std::pair(1 - count / 2, count / 2 - 1) : std::pair(0.0, count - 1);
}

Values operands_for(Builder& builder, Value* x, const Encoding& encoding) {
  return {x, builder.scalar(DType::kF32, encoding.scale), builder.scalar(encoding.type, encoding.zero_point)};
}

}  // namespace

void Range::include(double number) {
  low = std::isnan(number) ? -HUGE_VAL : std::min(low, number);
  high = std::isnan(number) ? HUGE_VAL : std::max(high, number);
}

Range range_of(const Tensor& floats) {
  const Bytes bytes = floats.bytes();
  Range range;
  for (int64_t i = 0; i < floats.count(); ++i) range.include(load_element<float>(bytes.data(), i));
  return range;
}

Range Encoding::range() const {
  const auto [least, greatest] = limits_of(type);
  return {(least - zero_point) * scale, (greatest - zero_point) * scale};
}

Encoding unsigned_encoding(const Range& range) {
  const double scale = std::max(range.high - range.low, kNarrowestRange) / limits_of(DType::kU16).second;
  return {DType::kU16, static_cast<float>(scale), static_cast<int32_t>(std::lround(-range.low / scale))};
}

Encoding signed_encoding(const Range& range) {
  const double scale = std::max(range.magnitude(), kNarrowestRange) / limits_of(DType::kI16).second;
  return {DType::kI16, static_cast<float>(scale), 0};
}

Encoding unfused_encoding(Encoding encoding) {
  encoding.zero_point += encoding.zero_point > 0 ? -1 : 1;
  return encoding;
}

Value* add_rounding(Builder& builder, Value* x, const Encoding& encoding) {
  Value* integers = builder.add(op::QuantizeLinear, operands_for(builder, x, encoding));
  return builder.add(op::DequantizeLinear, operands_for(builder, integers, encoding));
}

Value* add_encoded(Builder& builder, const Tensor& floats, const Encoding& encoding) {
  const Tensor scale = Tensor::scalar(DType::kF32, encoding.scale);
  Value* integers = builder.constant(rounded(floats, encoding.type, scale, encoding.zero_point));
  return builder.add(op::DequantizeLinear, operands_for(builder, integers, encoding));
}

Tensor rounded(const Tensor& floats, DType type, const Tensor& scales, int32_t zero_point) {
  const auto fill = [type, zero_point](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes numbers = sources[0].bytes();
    const Bytes steps = sources[1].bytes();
    const std::pair<double, double> limits = limits_of(type);
    visit_numeric(type, [&]<class T>(T /*zero*/) {
      for (int64_t i = 0; i < sources[0].count(); ++i) {
        const double number = load_element<float>(numbers.data(), i);
        const double integer = std::nearbyint(number / load_element<float>(steps.data(), i)) + zero_point;
        store_element(out.data(), i, static_cast<T>(std::clamp(integer, limits.first, limits.second)));
      }
    });
  };
  return Tensor::recipe(format("rounded about {}", zero_point), type, floats.shape(),
                        {floats, broadcast_to(scales, floats.shape())}, fill);
}

Value* add_dequantised(Builder& builder, const Tensor& integers, const Tensor& scales, int64_t axis) {
  const bool is_per_channel = scales.count() > 1;
  const Ints shape = is_per_channel ? Ints{scales.count()} : Ints{};
  const Values operands{builder.constant(integers), builder.constant(scales.reshaped(shape)),
                        builder.constant(Tensor::filled(integers.dtype(), shape, 0))};
  return builder.add(op::DequantizeLinear, operands, is_per_channel ? Attributes{{attr::kAxis, axis}} : Attributes{});
}

}  // namespace cleave::htp
