// `--precision fast`: products run on 16-bit integers.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "ops/cpu_attributes.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

// Half of the proof that no sum overflows. The other half is in kernels/simd/int16.h.
constexpr double kGreatestColumnNorm = 65400;
// 127 * 256 + 127, since the tiles take each integer as two signed bytes.
constexpr double kGreatestElement = 32639;
// Below these, narrowing the other operand costs more than the products save.
constexpr int64_t kLeastDepth = 48;
constexpr int64_t kFewestChannels = 32;
// The tiles leave out the product of the low bytes. Beside a huge weight the others lie mostly in their low byte, and
// from this imbalance on that may cost seven times the error of the vectors. Normally distributed weights have 4 to 5.
constexpr double kGreatestImbalanceOnTiles = 16;

using Line = std::array<float, kPanelWidth>;

// Row `index` of packed weights, counted through all panels.
Line line_of(const Bytes& packed, int64_t index) {
  Line line;
  std::memcpy(line.data(), packed.data() + index * sizeof(Line), sizeof(Line));
  return line;
}

int64_t depth_of(const Tensor& packed) { return packed.count() / packed.shape().front() / kPanelWidth; }

// The tensors are [panels, 16].
struct ColumnRanges {
  // What one step of each column's integers stands for.
  Tensor scales;
  // The largest whole number by which they can be multiplied without passing kGreatestElement.
  Tensor headroom;
  // A column's largest magnitude over its mean one, as the root mean square of the columns that are not all 0.
  double imbalance;
};

// Throws Decline for weights that are not finite.
ColumnRanges column_ranges(const Tensor& packed) {
  const Bytes bytes = packed.bytes();
  const int64_t panels = packed.shape().front();
  const int64_t depth = depth_of(packed);
  // Rounding adds at most half a step to each element.
  const double norm_before_rounding = kGreatestColumnNorm - 1 - std::sqrt(static_cast<double>(depth)) / 2;
  std::vector<double> scales;
  std::vector<double> headroom;
  double squared_imbalances = 0;
  int64_t columns = 0;
  for (int64_t panel = 0; panel < panels; ++panel) {
    std::array<double, kPanelWidth> squares{};
    std::array<double, kPanelWidth> magnitudes{};
    Line largest{};
    for (int64_t row = 0; row < depth; ++row) {
      const Line line = line_of(bytes, panel * depth + row);
      for (int64_t lane = 0; lane < kPanelWidth; ++lane) {
        squares[lane] += static_cast<double>(line[lane]) * line[lane];
        magnitudes[lane] += std::abs(line[lane]);
        largest[lane] = std::max(largest[lane], std::abs(line[lane]));
      }
    }
    for (int64_t lane = 0; lane < kPanelWidth; ++lane) {
      if (!std::isfinite(squares[lane])) throw_decline("a weight is infinite or NaN");
      const double scale = std::max(std::sqrt(squares[lane]) / norm_before_rounding, largest[lane] / kGreatestElement);
      scales.push_back(std::max<double>(scale, std::numeric_limits<float>::min()));
      const float largest_integer = std::nearbyint(largest[lane] / static_cast<float>(scales.back()));
      headroom.push_back(std::floor(kGreatestElement / std::max(largest_integer, 1.0F)));
      if (magnitudes[lane] == 0) continue;
      squared_imbalances += std::pow(largest[lane] * static_cast<double>(depth) / magnitudes[lane], 2);
      ++columns;
    }
  }
  const Ints shape{panels, kPanelWidth};
  return {Tensor::of_doubles(DType::kF32, shape, scales), Tensor::of_doubles(DType::kF32, shape, headroom),
          std::sqrt(squared_imbalances / static_cast<double>(std::max<int64_t>(columns, 1)))};
}

// [panels, ..., depth, 16] to [panels, ..., depth / 2, 16, 2]
Tensor narrowed(const Tensor& packed, const Tensor& scales) {
  Ints shape = packed.shape();
  shape[shape.size() - 2] /= 2;
  shape.push_back(2);
  return Tensor::recipe("narrow", DType::kI16, shape, {packed, scales}, [](auto sources, auto out) {
    // Adding this rounds to an integer, and leaves it in the low bits.
    constexpr float kRounder = 0x1.8p23F;
    const Bytes weights = sources[0].bytes();
    const Bytes all_steps = sources[1].bytes();
    const int64_t depth = depth_of(sources[0]);
    std::array<int16_t, 2 * kPanelWidth> pairs{};
    for (int64_t row = 0; row < sources[0].count() / kPanelWidth; ++row) {
      const Line steps = line_of(all_steps, row / depth);
      const Line line = line_of(weights, row);
      for (int64_t lane = 0; lane < kPanelWidth; ++lane)
        pairs[2 * lane + row % 2] = static_cast<int16_t>(std::bit_cast<int32_t>(line[lane] / steps[lane] + kRounder));
      if (row % 2 == 1) std::memcpy(out.data() + row / 2 * sizeof(pairs), pairs.data(), sizeof(pairs));
    }
  });
}

struct WeightSlots {
  size_t weights;
  size_t scales;
  size_t headroom;
};

// Returns the imbalance of the weights. Throws Decline if it cannot.
double narrow_input(Patch& patch, const WeightSlots& slots, Values& inputs) {
  const Tensor* packed = inputs[slots.weights]->constant();
  if (packed == nullptr) throw_decline("the weights are not constant");
  if (packed->shape()[packed->rank() - 2] % 2 != 0) throw_decline("the number of input channels is odd");
  if (depth_of(*packed) < kLeastDepth) throw_decline("each sum has too few terms to gain");
  const ColumnRanges ranges = column_ranges(*packed);
  const auto set = [&](size_t index, const Tensor& tensor) {
    inputs.resize(std::max(inputs.size(), index + 1));
    inputs[index] = patch.constant(tensor);
  };
  set(slots.weights, narrowed(*packed, ranges.scales));
  set(slots.scales, ranges.scales);
  set(slots.headroom, ranges.headroom);
  return ranges.imbalance;
}

// Linear(x, weights)  =>  LinearInt16(x, integers, scales), and the same for Convolution
Outcome narrow_product(const Node& root, Patch& patch) {
  if (root.get(attr::kChannels) < kFewestChannels) return decline("it has too few outputs to gain");
  Values inputs = root.inputs();
  const bool is_linear = root.is(op::Linear);
  double imbalance = narrow_input(patch, {slot::kWeights, slot::kScales, slot::kHeadroom}, inputs);
  if (is_linear && root.input(slot::kGateWeights) != nullptr) {
    const WeightSlots gate{slot::kGateWeights, slot::kGateScales, slot::kGateHeadroom};
    imbalance = std::max(imbalance, narrow_input(patch, gate, inputs));
  }
  Attributes attributes = root.attributes();
  if (imbalance > kGreatestImbalanceOnTiles) attributes.erase(attr::kTiles);
  if (!attributes.has(attr::kTiles)) inputs.resize(slot::kHeadroom);
  return patch.replace(root, patch.add(is_linear ? op::LinearInt16 : op::ConvolutionInt16, inputs, attributes));
}

Outcome narrow_attention(const Node& root, Patch& patch) {
  if (root.has(attr::kInt16)) return no_match();
  return patch.replace(root,
                       patch.add(op::PackedAttention, root.inputs(), root.attributes().with({{attr::kInt16, true}})));
}

}  // namespace

Rules int16_rules(const std::function<bool(const Node&)>& keeps_fp32) {
  const auto unless_kept = [&](Outcome (*narrow)(const Node&, Patch&)) {
    return [=](const Node& root, Patch& patch) {
      return keeps_fp32 && keeps_fp32(root) ? decline("it is kept by --keep-fp32") : narrow(root, patch);
    };
  };
  return {{"narrow-product",
           "with --precision fast, a Linear or Convolution multiplies 16-bit integers",
           {&op::Linear, &op::Convolution},
           unless_kept(narrow_product),
           RuleKind::kQuantisation,
           /*may_grow_file=*/true},
          {"narrow-attention",
           "with --precision fast, attention does too",
           {&op::PackedAttention},
           unless_kept(narrow_attention),
           RuleKind::kQuantisation}};
}

}  // namespace cleave
