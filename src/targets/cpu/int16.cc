// `--precision fast`: products run on 16-bit integers.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "operators/cached_attention/cached_attention.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

// Half of the proof that no sum overflows. The other half is in kernels/simd/formats/int16.h.
constexpr double kGreatestColumnNorm = 65400;
// 127 * 256 + 127, since the tiles take each integer as two signed bytes.
constexpr double kGreatestElement = 32639;
// Below these, quantising the other operand costs more than the products save.
constexpr int64_t kLeastK = 48;
constexpr int64_t kFewestChannels = 32;
// The tiles leave out the product of the low bytes. Beside a huge weight the others lie mostly in their low byte, and
// from this imbalance on that may cost seven times the error of the vectors. Normally distributed weights have 4 to 5.
constexpr double kGreatestImbalanceOnTiles = 16;

using Line = std::array<float, abi::kPanel>;

// Row `index` of packed weights, counted through all panels.
Line line_of(const Bytes& packed, int64_t index) {
  Line line;
  std::memcpy(line.data(), packed.data() + index * sizeof(Line), sizeof(Line));
  return line;
}

int64_t k_of(const Tensor& packed) { return packed.count() / packed.shape().front() / abi::kPanel; }

// The tensors are [panels, 16].
struct ColumnRanges {
  // What one step of each column's integers stands for.
  Tensor scales;
  // The largest whole number by which they can be multiplied without passing kGreatestElement.
  Tensor headroom;
  // A column's largest magnitude over its mean one, as the root mean square of the columns that are not all 0.
  double imbalance;
};

// Throws Decline for weights that are to stay floats.
ColumnRanges column_ranges(const Tensor& packed) {
  if (packed.shape()[packed.rank() - 2] % 2 != 0) throw_decline("the number of input channels is odd");
  if (k_of(packed) < kLeastK) throw_decline("each sum has too few terms to gain");
  const Bytes bytes = packed.bytes();
  const int64_t panels = packed.shape().front();
  const int64_t k = k_of(packed);
  // Rounding adds at most half a step to each element.
  const double norm_before_rounding = kGreatestColumnNorm - 1 - std::sqrt(static_cast<double>(k)) / 2;
  std::vector<double> scales;
  std::vector<double> headroom;
  double squared_imbalances = 0;
  int64_t columns = 0;
  for (int64_t panel = 0; panel < panels; ++panel) {
    std::array<double, abi::kPanel> squares{};
    std::array<double, abi::kPanel> magnitudes{};
    Line largest{};
    for (int64_t row = 0; row < k; ++row) {
      const Line line = line_of(bytes, panel * k + row);
      for (int64_t lane = 0; lane < abi::kPanel; ++lane) {
        squares[lane] += static_cast<double>(line[lane]) * line[lane];
        magnitudes[lane] += std::abs(line[lane]);
        largest[lane] = std::max(largest[lane], std::abs(line[lane]));
      }
    }
    for (int64_t lane = 0; lane < abi::kPanel; ++lane) {
      if (!std::isfinite(squares[lane])) throw_decline("a weight is infinite or NaN");
      const double scale = std::max(std::sqrt(squares[lane]) / norm_before_rounding, largest[lane] / kGreatestElement);
      scales.push_back(std::max<double>(scale, std::numeric_limits<float>::min()));
      const float largest_integer = std::nearbyint(largest[lane] / static_cast<float>(scales.back()));
      headroom.push_back(std::floor(kGreatestElement / std::max(largest_integer, 1.0F)));
      if (magnitudes[lane] == 0) continue;
      squared_imbalances += std::pow(largest[lane] * static_cast<double>(k) / magnitudes[lane], 2);
      ++columns;
    }
  }
  const Ints shape{panels, abi::kPanel};
  return {Tensor::of_doubles(DType::kF32, shape, scales), Tensor::of_doubles(DType::kF32, shape, headroom),
          std::sqrt(squared_imbalances / static_cast<double>(std::max<int64_t>(columns, 1)))};
}

// [panels, ..., k, 16] to [panels, ..., k / 2, 16, 2]
Tensor as_int16(const Tensor& packed, const Tensor& scales) {
  Ints shape = packed.shape();
  shape[shape.size() - 2] /= 2;
  shape.push_back(2);
  return Tensor::recipe("int16", DType::kI16, shape, {packed, scales}, [](auto sources, auto out) {
    // Adding this rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const Bytes weights = sources[0].bytes();
    const Bytes all_steps = sources[1].bytes();
    const int64_t k = k_of(sources[0]);
    std::array<int16_t, 2 * abi::kPanel> pairs{};
    for (int64_t row = 0; row < sources[0].count() / abi::kPanel; ++row) {
      const Line steps = line_of(all_steps, row / k);
      const Line line = line_of(weights, row);
      for (int64_t lane = 0; lane < abi::kPanel; ++lane)
        pairs[2 * lane + row % 2] = static_cast<int16_t>(std::bit_cast<int32_t>(line[lane] / steps[lane] + kRounder));
      if (row % 2 == 1) std::memcpy(out.data() + row / 2 * sizeof(pairs), pairs.data(), sizeof(pairs));
    }
  });
}

// Returns the imbalance of the weights. Throws Decline if it cannot.
double quantise_weights(Patch& patch, const abi::Int16Weights& ports, Values& inputs) {
  const Tensor* packed = inputs[ports.values]->constant();
  if (packed == nullptr) throw_decline("the weights are not constant");
  const ColumnRanges ranges = column_ranges(*packed);
  const auto set = [&](size_t index, const Tensor& tensor) {
    inputs = inputs_with(inputs, index, patch.constant(tensor));
  };
  set(ports.values, as_int16(*packed, ranges.scales));
  set(ports.scales, ranges.scales);
  set(ports.headroom, ranges.headroom);
  return ranges.imbalance;
}

// Linear(x, weights)  =>  LinearInt16(x, integers, scales), and the same for Convolution
Outcome quantise_product(const Node& root, Patch& patch) {
  if (root.get(abi::kChannels) < kFewestChannels) return decline("it has too few outputs to gain");
  Values inputs = root.inputs();
  const bool is_linear = root.is(op::Linear);
  double imbalance = quantise_weights(patch, abi::int16::kWeights, inputs);
  if (is_gated(root)) imbalance = std::max(imbalance, quantise_weights(patch, abi::int16::kGate, inputs));
  const bool uses_tiles = root.get(abi::kTiles) && imbalance <= kGreatestImbalanceOnTiles;
  for (const abi::Port& headroom : {abi::int16::kWeights.headroom, abi::int16::kGate.headroom}) {
    if (!uses_tiles) inputs = inputs_with(inputs, headroom, nullptr);
  }
  const Attributes attributes = root.attributes().with({{abi::kTiles, uses_tiles}});
  return patch.replace(root, patch.add(is_linear ? op::LinearInt16 : op::ConvolutionInt16, inputs, attributes));
}

Outcome quantise_attention(const Node& root, Patch& patch) {
  if (root.get(abi::attention::kInt16)) return no_match();
  return replace_attributes(root, patch, {{abi::attention::kInt16, true}});
}

}  // namespace

std::pair<Tensor, Tensor> int16_matrix(const Tensor& packed) {
  const Tensor scales = column_ranges(packed).scales;
  return {as_int16(packed, scales), scales};
}

Rules int16_rules(const Exemption& exemption) {
  const auto unless_kept = [&](Outcome (*quantise)(const Node&, Patch&)) {
    return [=](const Node& root, Patch& patch) {
      const std::string_view reason = exemption ? exemption(root) : "";
      return reason.empty() ? quantise(root, patch) : decline("{}", reason);
    };
  };
  return {{"narrow-product",
           "with --precision fast, a Linear or Convolution multiplies 16-bit integers",
           {&op::Linear, &op::Convolution},
           unless_kept(quantise_product),
           RuleKind::kQuantisation,
           /*may_grow_file=*/true},
          {"narrow-attention",
           "with --precision fast, attention does too",
           {&op::PackedAttention, &op::CachedAttention},
           unless_kept(quantise_attention),
           RuleKind::kQuantisation}};
}

}  // namespace cleave
