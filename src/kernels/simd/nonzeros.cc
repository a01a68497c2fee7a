#include "kernels/simd/nonzeros.h"

#include "kernels/machine.h"
#include "kernels/weight_survey.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kLongestSegment = Nonzeros::kLongestSegment;

// Eight sums hide the latency. A wider strip would only take cache, which another thread of the core may share.
int64_t count_strips(int64_t columns) {
  return std::max(columns / (8 * kLanes), ceil_div(columns, Nonzeros::kMostPanels * kPanel));
}

// In the times of one multiply-add.
struct SkippingCosts {
  // A strip with fewer waits for their latency.
  double fewest_sums;
  double mispredicted_branch;
  double load;
};

SkippingCosts costs_of_skipping(const ProductKernel& kernel) {
  // A CPU that takes a vector in two halves needs fewer sums to hide the latency, and has more time for all else.
  if (machine().multiplier_bytes < kVectorBytes) return {5, 24, 1};
  // As measured on Zen 5. Its 16-bit products gain less from skipping, so they take the estimate below.
  if (kLanes == 16 && machine().is_amd && !kernel.packs()) return {5.5, 48, 1.12};
  // Other CPUs' caches serve fewer vectors than their multipliers could take. This is an estimate with a margin.
  return {8, 48, kLanes == 8 ? 1.3 : kLanes == 16 ? 1.6 : 2};
}

// Floats have a negative zero too.
HWY_INLINE WordVector significant_bits(const ProductKernel& kernel) {
  return hn::Set(Words(), kernel.packs() ? UINT32_MAX : UINT32_MAX >> 1U);
}

HWY_INLINE uint64_t nonzero_bits(const std::byte* words, int64_t count, WordVector significant) {
  uint64_t zeros = 0;
  const auto take = [&](int64_t i, auto lanes) {
    const WordVector some = hn::BitCast(Words(), lanes.load(reinterpret_cast<const float*>(words) + i));
    const auto are_zero = hn::Eq(hn::And(some, significant), hn::Zero(Words()));
    zeros |= hn::BitsFromMask(Words(), are_zero) << i;
  };
  if (count == kLongestSegment) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kLongestSegment; i += kLanes) take(i, AllLanes());
    return ~zeros;
  }
  for_each_vector(count, take);
  return ~zeros & ((uint64_t{1} << count) - 1);
}

// The density of a part of each of `samples` rows. Those parts lie on a diagonal, so that neither a few rows nor a few
// channels decide.
double sample_diagonal(const ProductKernel& kernel, PackedRows matrix, int64_t rows, int64_t k, int64_t samples) {
  const int64_t words = std::min(kernel.lines(k), kLongestSegment);
  const int64_t row_step = rows / samples;
  const int64_t byte_step = (kernel.lines(k) - words) / samples * kFloatBytes;
  int64_t count = 0;
  for (int64_t i = 0; i < samples; ++i) {
    const std::byte* part = matrix.row(row_step / 2 + i * row_step) + i * byte_step;
    count += std::popcount(nonzero_bits(part, words, significant_bits(kernel)));
  }
  return static_cast<double>(count) / static_cast<double>(samples * words);
}

}  // namespace

bool could_skip_zeros(const ProductKernel& kernel, const Weights& weights) {
  return kernel.multiply_nonzeros != nullptr && (kernel.packs() || weights.survey != nullptr);
}

bool are_finite(const Weights& weights) { return weights.survey == nullptr || weights.survey->are_finite(); }

// Costs are in the times of one multiply-add.
double time_of_skipping(const ProductKernel& kernel, int64_t words, int64_t columns, double density) {
  const auto [fewest_sums, mispredicted_branch, load] = costs_of_skipping(kernel);
  constexpr double kSumInAndOut = 3;
  constexpr double kVectorToBits = 2;

  const auto vectors = static_cast<double>(ceil_div(columns, kLanes));
  const auto strips = static_cast<double>(count_strips(columns));
  const auto segments = static_cast<double>(ceil_div(words, kLongestSegment));
  const double loads = (vectors + strips / 2) * load;
  const double per_nonzero = std::max(loads, fewest_sums * strips);
  const double per_segment = kSumInAndOut * vectors + mispredicted_branch * strips;
  return (density * per_nonzero + per_segment * segments / static_cast<double>(words) + kVectorToBits / kLanes) /
         vectors;
}

double sample_density(Rows matrix, int64_t rows, int64_t k) {
  // A prime number of samples does not fall in step with the rows of an image.
  constexpr int64_t kSamples = 23;
  return rows > 0 ? sample_diagonal(float_kernel(), as_packed(matrix), rows, k, std::min(kSamples, rows)) : 0;
}

bool looks_sparse(const ProductKernel& kernel, const BlockProduct& product) {
  constexpr int64_t kSamples = 4;
  constexpr double kSamplingError = 0.1;
  // A vector that straddles two cache lines would take two loads.
  if (product.k == 0 || reinterpret_cast<uintptr_t>(product.right.data) % kVectorBytes != 0) return false;
  // The first run of a patch is more often padding.
  const PackedRows middle_run = product.left.from(0, product.runs.count / 2 * product.runs.stride);
  const double density = sample_diagonal(kernel, middle_run, product.rows, product.k, kSamples);
  const double least = std::max(density - kSamplingError, 0.0);
  return density < 1 && time_of_skipping(kernel, kernel.lines(product.k), product.columns(), least) < 1;
}

Nonzeros::Nonzeros(const ProductKernel& kernel, const BlockProduct& whole)
    : segment_count_(whole.runs.count * ceil_div(kernel.lines(whole.k), kLongestSegment)),
      segments_(segment_count_),
      bits_(segment_count_ * whole.rows),
      strip_panels_(ceil_div(whole.panels, count_strips(whole.columns()))) {
  const int64_t words = kernel.lines(whole.k);
  const std::span segments(segments_.data(), segment_count_);
  int64_t index = 0;
  for (int64_t run = 0; run < whole.runs.count; ++run) {
    for (int64_t first = 0; first < words; first += kLongestSegment, ++index) {
      segments[index] = {.left_offset = run * whole.runs.stride + first * kFloatBytes,
                         .right_offset = (run * words + first) * kLineBytes,
                         .words = std::min(words - first, kLongestSegment),
                         .bits = bits_.data() + index * whole.rows,
                         .bits_of_any_row = 0};
    }
  }
  const WordVector significant = significant_bits(kernel);
  int64_t count = 0;
  for (int64_t row = 0; row < whole.rows; ++row) {
    for (Segment& segment : segments) {
      const uint64_t bits = nonzero_bits(whole.left.row(row) + segment.left_offset, segment.words, significant);
      segment.bits[row] = bits;
      segment.bits_of_any_row |= bits;
      count += std::popcount(bits);
    }
  }
  const double density = static_cast<double>(count) / static_cast<double>(whole.rows * whole.runs.count * words);
  are_few_ = time_of_skipping(kernel, words, whole.columns(), density) < 1;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
