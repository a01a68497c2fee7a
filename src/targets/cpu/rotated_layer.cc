#include "targets/cpu/rotated_layer.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>

#include "operators/linear_int4/linear_int4.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

namespace stored = abi::int8;
using abi::kPanel;

int64_t round_up(int64_t size, int64_t multiple) { return (size + multiple - 1) / multiple * multiple; }

// With zeros for the padding.
Panel read_panel(const Bytes& packed, const Geometry& geometry, int64_t index) {
  Panel panel(geometry.padded_k);
  std::memcpy(panel.data(), packed.data() + index * geometry.k * sizeof(Line), geometry.k * sizeof(Line));
  return panel;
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

std::vector<double> shifts_of(const Bytes& weights, const std::vector<double>& centre, const Geometry& geometry) {
  std::vector<double> shifts;
  for (int64_t index = 0; index < geometry.panels; ++index) {
    const Panel panel = read_panel(weights, geometry, index);
    std::array<double, kPanel> sums{};
    for (int64_t row = 0; row < geometry.k; ++row) {
      const double mean = centre[row % geometry.period];
      for (int64_t lane = 0; lane < kPanel; ++lane) sums[lane] += mean * panel[row][lane];
    }
    shifts.insert(shifts.end(), sums.begin(), sums.end());
  }
  if (!std::ranges::all_of(shifts, [](double shift) { return std::isfinite(static_cast<float>(shift)); }))
    throw_decline("its numbers are too large");
  return shifts;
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

Geometry::Geometry(const Tensor& packed)
    : panels(packed.shape().front()),
      channels(packed.shape()[packed.rank() - 2]),
      k(packed.count() / panels / kPanel),
      padded_k(round_up(k, stored::kPaddedTo)) {
  // A window's pixels are rotated only once if the blocks fit their channels. Otherwise they need only fit K.
  const int64_t span = k > channels && channels % stored::kRotations.back() == 0 ? channels : padded_k;
  rotation = *std::ranges::find_if(stored::kRotations, [&](int64_t block) { return span % block == 0; });
  period = stored::rotated_length(rotation, channels, k / channels);
}

std::vector<double> with_random_signs(std::vector<double> factors) {
  std::mt19937 random;
  for (double& factor : factors) factor *= random() % 2 == 0 ? 1 : -1;
  return factors;
}

void rotate(Panel& panel, const Geometry& geometry) {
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

Panel rotated_panel(const Bytes& packed, int64_t index, const std::vector<double>& smoothing,
                    const Geometry& geometry) {
  Panel panel = read_panel(packed, geometry, index);
  for (int64_t row = 0; row < geometry.k; ++row) {
    const auto factor =
        static_cast<float>(1 / (smoothing[row % geometry.period] * static_cast<double>(geometry.rotation)));
    for (float& weight : panel[row]) weight *= factor;
  }
  rotate(panel, geometry);
  return panel;
}

Value* add_rotated_layer(Builder& builder, const Node& layer, const StoredWeights& weights) {
  Values inputs = layer.inputs();
  for (const auto& [place, tensor] : weights.constants) inputs = inputs_with(inputs, place, builder.constant(tensor));
  for (const auto& [place, shift] : weights.shifts)
    inputs[place] = add_shifted_bias(builder, layer.input(place), shift, layer.get(abi::kChannels));
  const std::string quantiser(weights.rounds_pixels ? stored::kRotatedPixels : stored::kRotatedRows);
  Attributes attributes =
      layer.attributes().with({{stored::kQuantiser, quantiser}, {stored::kRotation, weights.rotation}});
  attributes.erase(abi::kTiles.name);
  const OpDef& linear = weights.bits == 4 ? op::LinearInt4 : op::LinearInt8;
  return builder.add(layer.is(op::Linear) ? linear : op::ConvolutionInt8, inputs, attributes);
}

RotatedLayer::RotatedLayer(const Node& layer, const ChannelStatistics& statistics)
    : geometry(*layer.input(abi::kWeights.values)->constant()), shared{.rotation = geometry.rotation} {
  std::vector<double> squares(geometry.channels);
  for (const bool is_gate : {false, true}) {
    if (is_gate && !is_gated(layer)) break;
    const Tensor& packed = *layer.input(is_gate ? abi::kGate.values : abi::kWeights.values)->constant();
    operands.push_back({is_gate, packed, packed.bytes()});
    add_squares(operands.back().bytes, geometry, squares);
  }
  const auto set = [&](size_t place, const std::vector<double>& entries) {
    shared.constants.emplace(place, Tensor::of_doubles(DType::kF32, {geometry.period}, entries));
  };
  set(stored::kCentre, over_period(statistics.mean, geometry));
  set(stored::kSmoothing, with_random_signs(over_period(smoothing_for(statistics, squares), geometry)));
  for (const Operand& operand : operands) {
    shared.shifts.emplace(operand.is_gate ? abi::kGateBias : abi::epilogue::kBias,
                          shifts_of(operand.bytes, centre().to_doubles(), geometry));
  }
}

}  // namespace cleave
