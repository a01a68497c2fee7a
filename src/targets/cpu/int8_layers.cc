#include "targets/cpu/int8_layers.h"

#include <algorithm>
#include <cmath>

#include "operators/group_norm/group_norm.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

namespace stored = abi::int8;
using abi::kPanel;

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
      Panel panel = rotated_panel(weights, index, factors, geometry);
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

void ColumnFacts::add(const Panel& integers, const Line& panel_scales) {
  // They stay below 2^24, so floats hold them exactly.
  Line panel_sums{};
  for (const Line& line : integers) {
    for (int64_t lane = 0; lane < kPanel; ++lane) panel_sums[lane] += line[lane];
  }
  for (int64_t lane = 0; lane < kPanel; ++lane) {
    if (!std::isfinite(panel_sums[lane] + panel_scales[lane])) throw_decline("its numbers are too large");
    scales_.push_back(panel_scales[lane]);
    sums_.push_back(static_cast<int64_t>(panel_sums[lane]));
  }
}

void ColumnFacts::store(bool is_gate, StoredWeights& weights) const {
  const abi::Int8Weights& ports = is_gate ? stored::kGate : stored::kWeights;
  const Ints shape{std::ssize(scales_) / kPanel, kPanel};
  weights.constants.emplace(ports.scales, Tensor::of_doubles(DType::kF32, shape, scales_));
  weights.constants.emplace(ports.column_sums, Tensor::of_ints(DType::kI32, shape, sums_));
}

StoredWeights int8_weights(const RotatedLayer& layer) {
  StoredWeights weights = layer.shared;
  weights.bits = 8;
  const std::vector<double> smoothing = layer.smoothing().to_doubles();
  for (const auto& [is_gate, packed, bytes] : layer.operands) {
    ColumnFacts columns;
    for (int64_t index = 0; index < layer.geometry.panels; ++index) {
      Panel panel = rotated_panel(bytes, index, smoothing, layer.geometry);
      const Line scales = round_columns(panel);
      columns.add(panel, scales);
    }
    columns.store(is_gate, weights);
    weights.constants.emplace((is_gate ? stored::kGate : stored::kWeights).values,
                              quantised(packed, layer.smoothing()));
  }
  return weights;
}

}  // namespace cleave
