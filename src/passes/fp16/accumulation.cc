#include "passes/fp16/accumulation.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "analysis/operands.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

// Enough to know the error within a tenth.
constexpr int kSampledSums = 96;

// Where one sum finds its factors in an operand: for each tap of the window, a run over the channels.
struct Walk {
  int64_t start = 0;
  int64_t channel_step = 1;
  // Taps are neighbours along the flattened spatial axes, and wrap around. That is close enough for a statistic.
  int64_t first_tap = 0;
  int64_t period = 1;

  int64_t at(int64_t tap, int64_t channel) const { return start + channel * channel_step + (first_tap + tap) % period; }
};

struct Terms {
  int64_t taps = 1;
  int64_t channels = 0;
  Walk left;
  Walk right;
};

class Chooser {
 public:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % static_cast<uint64_t>(limit)); }

  // Along any one row, or column, of a stack of matrices.
  Walk line_of(const Tensor& matrices, bool is_column) {
    const int64_t width = matrices.shape().back();
    if (!is_column || matrices.rank() == 1) return {.start = below(matrices.count() / width) * width};
    const int64_t size = width * matrices.shape()[matrices.rank() - 2];
    return {.start = below(matrices.count() / size) * size + below(width), .channel_step = width};
  }

 private:
  std::mt19937_64 random_{1};  // NOLINT(bugprone-random-generator-seed): a compile must give the same file each time.
};

Terms terms_of_matrix_product(const Node& node, const Tensor& left, const Tensor& right, Chooser& choose) {
  const bool transposes_left = node.get_or(attr::kTransA, false);
  return {.channels = transposes_left ? left.shape().front() : left.shape().back(),
          .left = choose.line_of(left, transposes_left),
          .right = choose.line_of(right, !node.get_or(attr::kTransB, false))};
}

Terms terms_of_convolution(const Node& node, const Tensor& image, const Tensor& filters, Chooser& choose) {
  const int64_t groups = node.get(attr::kGroup);
  const int64_t channels = image.shape()[1] / groups;
  const int64_t pixels = image.count() / image.shape()[0] / image.shape()[1];
  const int64_t window = filters.count() / filters.shape()[0] / filters.shape()[1];
  const int64_t group = choose.below(groups);
  const int64_t first_channel = choose.below(image.shape()[0]) * image.shape()[1] + group * channels;
  // In a small image the other taps meet padding.
  Terms terms{.taps = std::min(window, pixels),
              .channels = channels,
              .left = {first_channel * pixels, pixels, choose.below(pixels), pixels}};
  if (node.is(op::Conv)) {
    const int64_t filters_in_group = filters.shape()[0] / groups;
    const int64_t filter = group * filters_in_group + choose.below(filters_in_group);
    terms.right = {filter * channels * window, window, 0, window};
    return terms;
  }
  const int64_t outputs = filters.shape()[1];
  terms.taps = std::clamp<int64_t>(window / product(node.get_or(attr::kStrides, {})), 1, pixels);
  terms.right = {(group * channels * outputs + choose.below(outputs)) * window, outputs * window, 0, window};
  return terms;
}

double in_half(double value) { return static_cast<double>(Half(value)); }

}  // namespace

std::optional<AccumulationLoss> sample_accumulation(const Node& node, const std::vector<Tensor>& operands) {
  const bool is_convolution = is_one_of(node, {&op::Conv, &op::ConvTranspose});
  if (!is_convolution && !is_one_of(node, {&op::MatMul, &op::Gemm})) return std::nullopt;
  const Tensor& left = operands.at(0);
  const Tensor& right = operands.at(1);
  if (left.dtype() != DType::kF32 || left.count() == 0 || right.count() == 0) return std::nullopt;
  const Bytes left_bytes = left.bytes();
  const Bytes right_bytes = right.bytes();

  Chooser choose;
  double squared_errors = 0;
  double largest_sum = 0;
  double largest_partial_sum = 0;
  for (int sample = 0; sample < kSampledSums; ++sample) {
    const Terms terms = is_convolution ? terms_of_convolution(node, left, right, choose)
                                       : terms_of_matrix_product(node, left, right, choose);
    double exact = 0;
    double rounded = 0;
    for (int64_t tap = 0; tap < terms.taps; ++tap) {
      for (int64_t channel = 0; channel < terms.channels; ++channel) {
        const double a = load_element<float>(left_bytes.data(), terms.left.at(tap, channel));
        const double b = load_element<float>(right_bytes.data(), terms.right.at(tap, channel));
        exact += a * b;
        rounded = in_half(rounded + in_half(in_half(a) * in_half(b)));
        largest_partial_sum = std::max(largest_partial_sum, std::abs(exact));
      }
    }
    if (!std::isfinite(exact)) continue;
    squared_errors += std::isfinite(rounded) ? (rounded - exact) * (rounded - exact) : HUGE_VAL;
    largest_sum = std::max(largest_sum, std::abs(exact));
  }
  return AccumulationLoss{.error = std::sqrt(squared_errors / kSampledSums) * std::abs(node.get_or(attr::kAlpha, 1.0F)),
                          .overshoot = largest_sum > 0 ? largest_partial_sum / largest_sum : 1};
}

}  // namespace cleave
