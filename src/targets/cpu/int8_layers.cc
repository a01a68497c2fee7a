#include "targets/cpu/int8_layers.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "operators/group_norm/group_norm.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

namespace stored = abi::int8;
using abi::kPanel;

using Line = std::array<float, kPanel>;
// Row k of one panel of weights.
using Panel = std::vector<Line>;

int64_t round_up(int64_t size, int64_t multiple) { return (size + multiple - 1) / multiple * multiple; }

// The sizes of a layer's sums.
struct Geometry {
  explicit Geometry(const Tensor& packed)
      : panels(packed.shape().front()),
        channels(packed.shape()[packed.rank() - 2]),
        k(packed.count() / panels / kPanel),
        padded_k(round_up(k, stored::kPaddedTo)) {
    // A window's pixels are rotated only once if the blocks fit their channels. Otherwise they need only fit K.
    const int64_t span = k > channels && channels % stored::kRotations.back() == 0 ? channels : padded_k;
    rotation = *std::ranges::find_if(stored::kRotations, [&](int64_t block) { return span % block == 0; });
    period = stored::rotated_length(rotation, channels, k / channels);
  }

  int64_t panels;
  int64_t channels;
  int64_t k;
  int64_t padded_k;
  int64_t rotation = 0;
  int64_t period = 0;
};

// With zeros for the padding.
Panel read_panel(const Bytes& packed, const Geometry& geometry, int64_t index) {
  Panel panel(geometry.padded_k);
  std::memcpy(panel.data(), packed.data() + index * geometry.k * sizeof(Line), geometry.k * sizeof(Line));
  return panel;
}

// The inverse of what the kernel does to a row.
void smooth_and_rotate(Panel& panel, const std::vector<double>& smoothing, const Geometry& geometry) {
  for (int64_t row = 0; row < geometry.k; ++row) {
    const auto factor =
        static_cast<float>(1 / (smoothing[row % geometry.period] * static_cast<double>(geometry.rotation)));
    for (float& weight : panel[row]) weight *= factor;
  }
  for (int64_t distance = 1; distance < geometry.rotation; distance *= 2) {
    for (int64_t row = 0; row < geometry.padded_k; ++row) {
      if ((row & distance) != 0) continue;
      const Line first = panel[row];
      const Line second = panel[row + distance];
      for (int64_t lane = 0; lane < kPanel; ++lane) panel[row][lane] = first[lane] + second[lane];
      for (int64_t lane = 0; lane < kPanel; ++lane) panel[row + distance][lane] = first[lane] - second[lane];
    }
  }
}

// Turns the panel into whole numbers, and returns what one step of each column stands for.
Line round_columns(Panel& panel) {
  Line scales;
  scales.fill(stored::kLeastMagnitude);
  for (const Line& line : panel) {
    for (int64_t lane = 0; lane < kPanel; ++lane) scales[lane] = std::max(scales[lane], std::abs(line[lane]));
  }
  for (float& scale : scales) scale /= 127;
  // Adding and subtracting this rounds to an integer, in a loop that the compiler can vectorise.
  constexpr float kRounder = 0x1.8p23F;
  for (Line& line : panel) {
    for (int64_t lane = 0; lane < kPanel; ++lane) line[lane] = (line[lane] / scales[lane] + kRounder) - kRounder;
  }
  return scales;
}

// [panels, padded K / 4, 16, 4]
Tensor quantised(const Tensor& packed, const Tensor& smoothing) {
  const Geometry geometry(packed);
  const Ints shape{geometry.panels, geometry.padded_k / 4, kPanel, 4};
  return Tensor::recipe("int8", DType::kI8, shape, {packed, smoothing}, [geometry](auto sources, auto out) {
    const Bytes weights = sources[0].bytes();
    const std::vector<double> factors = sources[1].to_doubles();
    std::byte* to = out.data();
    for (int64_t index = 0; index < geometry.panels; ++index) {
      Panel panel = read_panel(weights, geometry, index);
      smooth_and_rotate(panel, factors, geometry);
      round_columns(panel);
      for (int64_t first = 0; first < geometry.padded_k; first += 4) {
        for (int64_t lane = 0; lane < kPanel; ++lane) {
          for (int64_t row = first; row < first + 4; ++row, ++to)
            *to = static_cast<std::byte>(static_cast<int8_t>(panel[row][lane]));
        }
      }
    }
  });
}

// Adds the squares of each input channel's weights.
void add_squares(const Bytes& weights, const Geometry& geometry, std::vector<double>& squares) {
  for (int64_t index = 0; index < geometry.panels; ++index) {
    const Panel panel = read_panel(weights, geometry, index);
    for (int64_t row = 0; row < geometry.k; ++row) {
      for (const double weight : panel[row]) squares[row % geometry.channels] += weight * weight;
    }
  }
}

// A channel that hardly varies in the samples may do so later, so none counts as less than a small share of the mean.
std::vector<double> with_floor(std::vector<double> sizes) {
  constexpr double kFloor = 0.02;
  const double mean = std::reduce(sizes.begin(), sizes.end()) / static_cast<double>(sizes.size());
  if (!std::isfinite(mean)) throw_decline("a weight or an input is infinite or NaN");
  for (double& size : sizes) size = mean > 0 ? size / mean + kFloor : 1;
  return sizes;
}

// Each channel then has the same spread in the input as in the weights.
std::vector<double> smoothing_for(const ChannelStatistics& statistics, std::vector<double> squared_weights) {
  for (double& square : squared_weights) square = std::sqrt(square);
  std::vector<double> factors = with_floor(std::move(squared_weights));
  if (statistics.deviation.empty()) return std::vector(factors.size(), 1.0);
  const std::vector<double> deviations = with_floor(statistics.deviation);
  for (size_t channel = 0; channel < factors.size(); ++channel)
    factors[channel] = std::sqrt(factors[channel] / deviations[channel]);
  return factors;
}

// One entry for each channel, over the quantiser's period. The padding gets zeros.
std::vector<double> over_period(const std::vector<double>& by_channel, const Geometry& geometry) {
  std::vector<double> entries(geometry.period);
  const int64_t filled = by_channel.empty() ? 0 : std::min(geometry.period, geometry.k);
  for (int64_t i = 0; i < filled; ++i) entries[i] = by_channel[i % geometry.channels];
  return entries;
}

// The transform would gather a smooth row, such as a patch of sky, into one huge number. With random signs no row is
// smooth.
std::vector<double> with_random_signs(std::vector<double> factors) {
  std::mt19937 random;
  for (double& factor : factors) factor *= random() % 2 == 0 ? 1 : -1;
  return factors;
}

struct Matrix {
  abi::Int8Weights ports;
  abi::Port bias;
  Tensor packed;
  Bytes weights;
};

// What the kernel needs for each column.
struct Columns {
  std::vector<double> scales;
  Ints sums;
  // The product of the centre and the exact weights, which the bias takes on.
  std::vector<double> shifts;
};

Columns describe_columns(const Matrix& matrix, const Tensor& centre, const Tensor& smoothing) {
  const Geometry geometry(matrix.packed);
  const std::vector<double> means = centre.to_doubles();
  const std::vector<double> factors = smoothing.to_doubles();
  Columns columns;
  for (int64_t index = 0; index < geometry.panels; ++index) {
    Panel panel = read_panel(matrix.weights, geometry, index);
    std::array<double, kPanel> shifts{};
    for (int64_t row = 0; row < geometry.k; ++row) {
      const double mean = means[row % geometry.period];
      for (int64_t lane = 0; lane < kPanel; ++lane) shifts[lane] += mean * panel[row][lane];
    }
    smooth_and_rotate(panel, factors, geometry);
    const Line scales = round_columns(panel);
    // They stay below 2^24, so floats hold them exactly.
    Line sums{};
    for (const Line& line : panel) {
      for (int64_t lane = 0; lane < kPanel; ++lane) sums[lane] += line[lane];
    }
    for (int64_t lane = 0; lane < kPanel; ++lane) {
      if (!std::isfinite(sums[lane] + static_cast<float>(shifts[lane]))) throw_decline("its numbers are too large");
      columns.scales.push_back(scales[lane]);
      columns.sums.push_back(static_cast<int64_t>(sums[lane]));
      columns.shifts.push_back(shifts[lane]);
    }
  }
  return columns;
}

Value* add_shifted_bias(Builder& builder, Value* bias, std::vector<double> shifts, int64_t channels) {
  shifts.resize(channels);
  const bool is_computed = bias != nullptr && bias->constant() == nullptr;
  if (bias != nullptr && !is_computed)
    std::ranges::transform(shifts, bias->constant()->to_doubles(), shifts.begin(), std::plus());
  Value* constant = builder.constant(Tensor::of_doubles(DType::kF32, {channels}, shifts));
  return is_computed ? builder.add(op::Add, {bias, constant}) : constant;
}

}  // namespace

std::string why_no_int8(const Node& layer) {
  // Below these, quantising the input costs more than the products save.
  constexpr int64_t kLeastK = 48;
  constexpr int64_t kFewestChannels = 32;
  // The body has nodes for each tap.
  constexpr int64_t kMostTaps = 256;
  if (!is_one_of(layer, {&op::Linear, &op::Convolution})) return "it has no 8-bit form";
  const Tensor* packed = layer.input(abi::kWeights.values)->constant();
  if (packed == nullptr || (is_gated(layer) && layer.input(abi::kGate.values)->constant() == nullptr))
    return "the weights are not constant";
  if (layer.get(abi::kChannels) < kFewestChannels) return "it has too few outputs to gain";
  const Geometry geometry(*packed);
  const Value& input = *layer.input(abi::kInput);
  if (!input.has_shape() || input.dim(-1) != geometry.channels) return "the input's number of channels is not known";
  if (geometry.k < kLeastK) return "each sum has too few terms to gain";
  if (geometry.k > stored::kLargestK) return "each sum has so many terms that it could overflow";
  return geometry.k / geometry.channels > kMostTaps ? "the window is too large" : "";
}

Value* add_operand_of(Builder& builder, const Node& layer) {
  constexpr const abi::NormalisationKeys& kFused = abi::convolution::kNorm;
  constexpr const abi::NormalisationKeys& kAlone = abi::group_norm::kNorm;
  if (!layer.is(op::Convolution) || layer.input(kFused.gain) == nullptr) return layer.input(abi::kInput);
  const Values inputs{layer.input(abi::kInput), layer.input(kFused.gain), layer.input(kFused.bias),
                      layer.input(kFused.addend)};
  return builder.add(
      op::GroupNorm, inputs,
      activation_attributes(activation_of(layer, kFused.activation))
          .with({{kAlone.groups, layer.get(kFused.groups)}, {kAlone.epsilon, layer.get(kFused.epsilon)}}));
}

Experiment::Form int8_form(const Node& layer, const ChannelStatistics& statistics) {
  std::vector<Matrix> matrices;
  const auto add_matrix = [&](const abi::Int8Weights& ports, const abi::Port& bias) {
    const Tensor& packed = *layer.input(ports.values)->constant();
    matrices.push_back({ports, bias, packed, packed.bytes()});
  };
  add_matrix(stored::kWeights, abi::epilogue::kBias);
  if (is_gated(layer)) add_matrix(stored::kGate, abi::kGateBias);

  const Geometry geometry(matrices.front().packed);
  std::vector<double> squares(geometry.channels);
  for (const Matrix& matrix : matrices) add_squares(matrix.weights, geometry, squares);
  const Tensor centre = Tensor::of_doubles(DType::kF32, {geometry.period}, over_period(statistics.mean, geometry));
  const Tensor smoothing = Tensor::of_doubles(
      DType::kF32, {geometry.period}, with_random_signs(over_period(smoothing_for(statistics, squares), geometry)));

  // Both by the input's place.
  std::map<size_t, Tensor> constants{{stored::kCentre, centre}, {stored::kSmoothing, smoothing}};
  std::map<size_t, std::vector<double>> shifts;
  for (const Matrix& matrix : matrices) {
    const Columns columns = describe_columns(matrix, centre, smoothing);
    const Ints by_column{geometry.panels, kPanel};
    constants.emplace(matrix.ports.values, quantised(matrix.packed, smoothing));
    constants.emplace(matrix.ports.scales, Tensor::of_doubles(DType::kF32, by_column, columns.scales));
    constants.emplace(matrix.ports.column_sums, Tensor::of_ints(DType::kI32, by_column, columns.sums));
    shifts.emplace(matrix.bias, columns.shifts);
  }
  return [constants, shifts, rotation = geometry.rotation](Builder& builder, const Node& node) {
    Values inputs = node.inputs();
    for (const auto& [place, tensor] : constants) inputs = inputs_with(inputs, place, builder.constant(tensor));
    for (const auto& [place, shift] : shifts)
      inputs[place] = add_shifted_bias(builder, node.input(place), shift, node.get(abi::kChannels));
    Attributes attributes = node.attributes().with(
        {{stored::kQuantiser, std::string(stored::kRotatedRows)}, {stored::kRotation, rotation}});
    attributes.erase(abi::kTiles.name);
    return builder.add(node.is(op::Linear) ? op::LinearInt8 : op::ConvolutionInt8, inputs, attributes);
  };
}

}  // namespace cleave
