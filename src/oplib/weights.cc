#include "oplib/weights.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace cleave::oplib {
namespace {

using kernels::kPanel;

kernels::Weights read_int8(const Invocation& call, const abi::Int8Weights& ports, int64_t columns, const Ints& k) {
  const InputOf<int8_t> values = call.input(ports.values);
  if (!values.is_present) return {};
  return {.format = &kernels::kInt8,
          .panels = as_bytes(values.with_shape(packed_shape(columns, {padded_for_bytes(k) / 4}, 4))),
          .scales = read_by_column(call, ports.scales, columns),
          .column_sums = read_by_column(call, ports.column_sums, columns)};
}

// As DynamicQuantizeLinear finds them.
kernels::Quantiser quantiser_for(kernels::Bounds range) {
  const float scale = range.high == range.low ? 1 : (range.high - range.low) / 255;
  const float zero_point = std::nearbyint(-range.low / scale);
  return {.kind = kernels::Quantiser::kStatic,
          .scale = scale,
          .zero_point = std::isnan(zero_point) ? 0 : static_cast<int32_t>(std::clamp(zero_point, 0.0F, 255.0F))};
}

}  // namespace

Ints packed_shape(int64_t columns, const Ints& lines, int64_t per_line) {
  Ints shape;
  shape.push_back(kernels::ceil_div(columns, kPanel));
  for (const int64_t size : lines) shape.push_back(size);
  shape.push_back(kPanel);
  if (per_line > 1) shape.push_back(per_line);
  return shape;
}

int64_t padded_for_bytes(const Ints& k) {
  const double length = std::reduce(k.begin(), k.end(), 1.0, std::multiplies<double>());
  if (length < 1 || length > abi::int8::kLargestK)
    fail("a sum of 8-bit products must have 1 to " + std::to_string(abi::int8::kLargestK) + " terms");
  return kernels::round_up(product(k), abi::int8::kPaddedTo);
}

int64_t read_rotation(const Attributes& attributes, const abi::Setting<int64_t>& key) {
  const int64_t rotation = attributes.get(key);
  if (std::ranges::count(abi::int8::kRotations, rotation) == 0) fail(std::string(key.name) + " must be 32, 64 or 128");
  return rotation;
}

void check_rounded_channels(int64_t channels, int64_t rotation) {
  if (channels % std::max(abi::int8::kPaddedTo, rotation) != 0)
    fail("the channels of rounded pixels must be a multiple of 64 and of the rotation");
}

const float* float_panels(const Input& weights, int64_t columns, const Ints& k) {
  return weights.with_shape(packed_shape(columns, k));
}

std::unique_ptr<kernels::WeightSurvey> survey_of(const Attributes& attributes, const abi::Port& port) {
  AnyInput weights;
  const void* data = attributes.constant_input(port.index, weights);
  if (data == nullptr || weights.element != abi::Element::kFloat) return nullptr;
  return std::make_unique<kernels::WeightSurvey>(std::span(static_cast<const float*>(data), weights.count()));
}

kernels::Weights FloatFormat::weights(const Invocation& call, int64_t columns, const Ints& k) const {
  return {.panels = as_bytes(float_panels(call.input(abi::kWeights.values), columns, k)), .survey = survey_.get()};
}

kernels::Weights FloatFormat::gate(const Invocation& call, int64_t columns, const Ints& k) const {
  return {.panels = as_bytes(float_panels(call.input(abi::kGate.values), columns, k)), .survey = gate_survey_.get()};
}

kernels::Weights Int16Format::weights(const Invocation& call, int64_t columns, const Ints& k) const {
  return read(call, abi::int16::kWeights, columns, k);
}

kernels::Weights Int16Format::gate(const Invocation& call, int64_t columns, const Ints& k) const {
  return read(call, abi::int16::kGate, columns, k);
}

kernels::Weights Int16Format::read(const Invocation& call, const abi::Int16Weights& ports, int64_t columns,
                                   const Ints& k) const {
  const InputOf<int16_t> values = call.input(ports.values);
  if (!values.is_present) return {};
  const float* scales = read_by_column(call, ports.scales, columns);
  if (k.back() == 0 || k.back() % 2 != 0) fail("16-bit weights need an even number of input channels above 0");
  Ints lines = k;
  lines.back() /= 2;
  // Only the tiles read the headroom.
  const bool has_tiles = call.extensions(may_use_tiles()).tiles.unit != kernels::Tiles::kNone;
  return {.format = &kernels::kInt16,
          .panels = as_bytes(values.with_shape(packed_shape(columns, lines, 2))),
          .scales = scales,
          .headroom = has_tiles ? read_by_column(call, ports.headroom, columns) : nullptr};
}

Int8Format::Int8Format(const Attributes& attributes) {
  const std::string kind = attributes.get(abi::int8::kQuantiser);
  if (kind == abi::int8::kRotatedRows || kind == abi::int8::kRotatedPixels) {
    settings_.rotation = read_rotation(attributes, abi::int8::kRotation);
    if (kind == abi::int8::kRotatedPixels) settings_.kind = kernels::Quantiser::kRotatedPixels;
  } else if (kind == abi::int8::kStatic) {
    const float scale = attributes.get(abi::int8::kInputScale);
    const int64_t zero_point = attributes.get(abi::int8::kInputZeroPoint);
    if (!std::isnormal(scale) || zero_point < 0 || zero_point > 255)
      fail("input_scale must be a normal number, and input_zero_point one from 0 to 255");
    settings_ = {.kind = kernels::Quantiser::kStatic, .scale = scale, .zero_point = static_cast<int32_t>(zero_point)};
  } else if (kind == abi::int8::kDynamic) {
    is_dynamic_ = true;
  } else {
    fail("quantiser is \"" + kind + "\", which this version of the kernel library does not know");
  }
}

kernels::Weights Int8Format::weights(const Invocation& call, int64_t columns, const Ints& k) {
  return read_int8(call, abi::int8::kWeights, columns, k);
}

kernels::Weights Int8Format::gate(const Invocation& call, int64_t columns, const Ints& k) {
  return read_int8(call, abi::int8::kGate, columns, k);
}

kernels::Quantiser Int8Format::quantiser(const Invocation& call, const Input& input, const Ints& k) const {
  if (is_dynamic_) {
    kernels::Bounds range{0, 0};
    const int64_t count = product(input.shape);
    if (count > 0) call.compute(kernels::RangeSearch{input.data, count, &range});
    return quantiser_for(range);
  }
  kernels::Quantiser quantiser = settings_;
  if (quantiser.kind == kernels::Quantiser::kStatic) return quantiser;
  if (quantiser.kind == kernels::Quantiser::kRotatedPixels) check_rounded_channels(k.back(), quantiser.rotation);
  quantiser.period = abi::int8::rotated_length(quantiser.rotation, k.back(), product(k) / k.back());
  if (quantiser.period > kernels::round_up(product(k), abi::int8::kPaddedTo))
    fail("the rotation's last block passes the end of the weights");
  quantiser.centre = call.input(abi::int8::kCentre, /*is_required=*/true).with_shape({quantiser.period});
  quantiser.smoothing = call.input(abi::int8::kSmoothing, /*is_required=*/true).with_shape({quantiser.period});
  return quantiser;
}

}  // namespace cleave::oplib
