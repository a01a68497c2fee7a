#include "targets/htp/qdq/weights.h"

#include <algorithm>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "quantise/compensation.h"
#include "tensor/elements.h"

namespace cleave::htp {
namespace {

constexpr float kLargestByte = 127;
// Half of int32's range, which leaves the other half to the sum that the bias joins.
constexpr double kLargestBias = 0x1p30;
// A channel of zeros needs a scale too.
constexpr double kLeastWeight = 1e-6;
// With fewer terms in a sum there is little to compensate with.
constexpr int64_t kFewestTerms = 16;
// Terms are compensated in blocks of up to so many, since time and memory grow with the square. It is a multiple of
// 9 and of Compensation::kStep, so the taps of a 3x3 kernel stay together.
constexpr int64_t kMostTerms = 2304;

const Tensor& weights_of(const Node& layer) { return *layer.input(1)->constant(); }
int64_t groups_of(const Node& layer) { return layer.get_or(attr::kGroup, 1); }
int64_t rounded_up(int64_t number, int64_t step) { return (number + step - 1) / step * step; }

// Empty if the weights must have one scale. A grouped ConvTranspose comes out wrong with more.
std::optional<int64_t> channel_axis(const Node& layer) {
  if (layer.is(op::Conv)) return 0;
  if (layer.is(op::ConvTranspose)) return groups_of(layer) == 1 ? std::optional<int64_t>(1) : std::nullopt;
  if (layer.is(op::Gemm)) return layer.get(attr::kTransB) ? 0 : 1;
  const int64_t rank = weights_of(layer).rank();
  return rank > 1 ? std::optional(rank - 1) : std::nullopt;
}

// The least scale of the weights at which this bias fits.
double scale_for_bias(double bias, const Encoding& input) { return std::abs(bias) / (kLargestBias * input.scale); }

double scale_for_whole_bias(const Node& node, const Encoding& input) {
  return node.input(2) != nullptr ? scale_for_bias(range_of(*node.input(2)->constant()).magnitude(), input) : 0;
}

Tensor byte_scales(const Node& layer, const Encoding& input, std::optional<int64_t> axis) {
  const Tensor& weights = weights_of(layer);
  if (!axis) {
    const double largest = std::max(range_of(weights).magnitude(), kLeastWeight);
    return Tensor::scalar(DType::kF32, std::max(largest / kLargestByte, scale_for_whole_bias(layer, input)));
  }
  const int64_t channels = weights.shape()[*axis];
  const int64_t stride = product(std::span(weights.shape()).subspan(*axis + 1));
  const Bytes bytes = weights.bytes();
  std::vector<double> scales(channels, kLeastWeight / kLargestByte);
  for (int64_t i = 0; i < weights.count(); ++i) {
    double& scale = scales[i / stride % channels];
    scale = std::max<double>(scale, std::abs(load_element<float>(bytes.data(), i)) / kLargestByte);
  }
  if (layer.input(2) != nullptr) {
    const std::vector<double> bias = layer.input(2)->constant()->to_doubles();
    for (int64_t i = 0; i < channels; ++i) scales[i] = std::max(scales[i], scale_for_bias(bias.at(i), input));
  }
  Ints shape(weights.rank(), 1);
  shape[*axis] = channels;
  return Tensor::of_doubles(DType::kF32, shape, scales);
}

// For some output positions, where each tap reads the flattened image. A tap in the padding reads one past its end.
Tensor window_indices(const Node& conv, size_t most_windows) {
  const Ints in = to_ints(conv.input(0)->shape()).value();
  const Ints out = to_ints(conv.output()->shape()).value();
  const Ints kernel(weights_of(conv).shape().begin() + 2, weights_of(conv).shape().end());
  const Ints& strides = conv.get(attr::kStrides);
  const Ints& dilations = conv.get(attr::kDilations);
  const auto padding_before = [&](size_t axis) {
    if (conv.has(attr::kPads)) return conv.get(attr::kPads)[axis];
    const int64_t reach = (out[axis + 2] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1;
    return std::max<int64_t>(reach - in[axis + 2], 0) / 2;
  };
  const auto index_of = [&](int64_t window, int64_t tap) {
    int64_t index = 0;
    int64_t stride = 1;
    for (size_t axis = kernel.size(); axis-- > 0;) {
      const int64_t place =
          window % out[axis + 2] * strides[axis] + tap % kernel[axis] * dilations[axis] - padding_before(axis);
      if (place < 0 || place >= in[axis + 2]) return product(std::span(in).subspan(2));
      index += place * stride;
      stride *= in[axis + 2];
      window /= out[axis + 2];
      tap /= kernel[axis];
    }
    return index;
  };
  const int64_t taps = product(kernel);
  Ints indices;
  for (const size_t window : evenly_spread(product(std::span(out).subspan(2)), most_windows)) {
    for (int64_t tap = 0; tap < taps; ++tap) indices.push_back(index_of(static_cast<int64_t>(window), tap));
  }
  return Tensor::of_ints(DType::kI64, {std::ssize(indices) / taps, taps}, indices);
}

// From the columns `first` to `first + count` of the rows.
Compensation compensation_for(const std::vector<Tensor>& rows, int64_t first, int64_t count,
                              const MatrixProducts& products) {
  const int64_t size = rounded_up(count, Compensation::kStep);
  Matrix gram(size, size);
  int64_t row_count = 0;
  for (const Tensor& matrix : rows) {
    const Bytes bytes = matrix.bytes();
    Matrix by_row(matrix.shape()[0], size);
    Matrix by_term(size, by_row.rows);
    for (int64_t row = 0; row < by_row.rows; ++row) {
      for (int64_t term = 0; term < count; ++term) {
        const auto x = load_element<float>(bytes.data(), row * matrix.shape()[1] + first + term);
        by_row.row(row)[term] = by_term.row(term)[row] = x;
      }
    }
    products.add(1, by_term.view(), by_row.view(), gram);
    row_count += by_row.rows;
  }
  return {std::move(gram), row_count, products};
}

// Rounds a matrix of weights, one block of terms and one group of channels at a time.
class ByteRounder {
 public:
  ByteRounder(const Node& layer, const Tensor& scales, int64_t axis)
      : shape_(weights_of(layer).shape()),
        floats_(weights_of(layer).bytes()),
        scales_(scales.to_doubles()),
        groups_(groups_of(layer)),
        channels_(shape_[axis]),
        terms_(product(shape_) / channels_),
        has_channels_first_(axis == 0),
        integers_(product(shape_)) {}

  Tensor round(const std::vector<Tensor>& rows, const MatrixProducts& products) {
    for (int64_t group = 0; group < groups_; ++group) {
      for (int64_t first = 0; first < terms_; first += kMostTerms) {
        const int64_t count = std::min(kMostTerms, terms_ - first);
        round_block(compensation_for(rows, group * terms_ + first, count, products), group, first, count);
      }
    }
    return {DType::kI8, shape_, Bytes::copy_of(integers_.data(), integers_.size())};
  }

 private:
  void round_block(const Compensation& compensation, int64_t group, int64_t first, int64_t count) {
    const int64_t width = channels_ / groups_;
    Matrix steps(rounded_up(count, Compensation::kStep), rounded_up(width, kStripColumns));
    const auto for_each_weight = [&](const auto& visit) {
      for (int64_t column = 0; column < width; ++column) {
        const int64_t channel = group * width + column;
        for (int64_t term = first; term < first + count; ++term) {
          const int64_t index = has_channels_first_ ? channel * terms_ + term : term * channels_ + channel;
          visit(steps.row(term - first)[column], index, scales_[channel]);
        }
      }
    };
    for_each_weight([&](float& step, int64_t index, double scale) {
      step = static_cast<float>(load_element<float>(floats_.data(), index) / scale);
    });
    Grids grids{};
    grids.step.fill(1);
    grids.least.fill(-kLargestByte);
    grids.greatest.fill(kLargestByte);
    compensation.round(steps, Compensation::kStep, [&](int64_t, int64_t, std::span<const Line>) { return grids; });
    for_each_weight([&](float step, int64_t index, double) { integers_[index] = static_cast<int8_t>(step); });
  }

  Ints shape_;
  Bytes floats_;
  std::vector<double> scales_;
  int64_t groups_;
  int64_t channels_;
  int64_t terms_;
  bool has_channels_first_;
  std::vector<int8_t> integers_;
};

// The HTP adds it to the integer sums, so it has their scale.
Value* add_bias(Builder& builder, const Tensor& bias, const Encoding& input, const Tensor& weight_scales) {
  std::vector<double> products = weight_scales.to_doubles();
  for (double& scale : products) scale *= input.scale;
  const Tensor scales = Tensor::of_doubles(DType::kF32, {std::ssize(products)}, products);
  return add_dequantised(builder, rounded(bias, DType::kI32, scales), scales, 0);
}

}  // namespace

bool is_compensated(const Node& layer) {
  const Tensor& weights = weights_of(layer);
  if (layer.is(op::ConvTranspose) || (layer.is(op::MatMul) && weights.rank() != 2)) return false;
  const int64_t channels = weights.shape()[channel_axis(layer).value()];
  // Each group costs a factorisation, which a depthwise layer's single channels do not repay.
  return weights.count() / channels >= kFewestTerms && (groups_of(layer) == 1 || channels > groups_of(layer));
}

Value* add_input_rows(Builder& builder, const Node& layer) {
  constexpr int64_t kMostElements = int64_t{1} << 22;
  constexpr int64_t kMostWindows = 1024;
  if (!layer.is(op::Conv)) return layer.input(0);
  const Ints shape = to_ints(layer.input(0)->shape()).value();
  const int64_t terms = shape[1] * product(std::span(weights_of(layer).shape()).subspan(2));
  const Tensor indices = window_indices(layer, std::clamp<int64_t>(kMostElements / terms / shape[0], 1, kMostWindows));
  const Expr pixels = pad(reshape({builder, layer.input(0)}, {shape[0], shape[1], -1}), {0, 0, 0, 0, 0, 1});
  const Expr windows = gather(pixels, 2, constant(builder, indices));
  return reshape(transpose(windows, {0, 2, 1, 3}), {shape[0] * indices.shape()[0], terms});
}

Weights narrow_weights(const Node& layer, const Encoding& input, const std::vector<Tensor>& rows,
                       const MatrixProducts& products) {
  const std::optional<int64_t> axis = channel_axis(layer);
  const Tensor scales = byte_scales(layer, input, axis);
  if (rows.empty() || !axis) return {rounded(weights_of(layer), DType::kI8, scales), scales, axis.value_or(0)};
  return {ByteRounder(layer, scales, *axis).round(rows, products), scales, *axis};
}

Weights wide_weights(const Node& layer, const Encoding& input) {
  const double tightest = signed_encoding(range_of(weights_of(layer))).scale;
  const Tensor scale = Tensor::scalar(DType::kF32, std::max(tightest, scale_for_whole_bias(layer, input)));
  return {rounded(weights_of(layer), DType::kI16, scale), scale};
}

Values add_parameters(Builder& builder, const Node& node, const Encoding& input, const Weights& weights) {
  Values parameters{add_dequantised(builder, weights.integers, weights.scales, weights.axis)};
  if (const Value* bias = node.input(2))
    parameters.push_back(add_bias(builder, *bias->constant(), input, weights.scales));
  return parameters;
}

// The provider takes a 16-bit gain only as int16 for a LayerNormalization, and only as uint16 for an
// InstanceNormalization.
Values add_norm_parameters(Builder& builder, const Node& norm, const Encoding& input) {
  if (norm.is(op::LayerNormalization)) return add_parameters(builder, norm, input, wide_weights(norm, input));
  Encoding gain = unsigned_encoding(range_of(weights_of(norm)));
  gain.scale = std::max(gain.scale, static_cast<float>(scale_for_whole_bias(norm, input)));
  Values parameters{add_encoded(builder, weights_of(norm), gain)};
  if (const Value* bias = norm.input(2))
    parameters.push_back(add_bias(builder, *bias->constant(), input, Tensor::scalar(DType::kF32, gain.scale)));
  return parameters;
}

}  // namespace cleave::htp
