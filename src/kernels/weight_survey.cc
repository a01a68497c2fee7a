#include "kernels/weight_survey.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <memory>
#include <numeric>

#include "kernels/numbers.h"
#include "kernels/threads.h"

namespace cleave::kernels {
namespace {

// A paired product's error follows the magnitudes of whole rows, and not those of its terms. So it would swamp a weak
// column, or the share of an input that is large because its weights are small.
constexpr double kWeakestColumn = 1.0 / 32;
constexpr double kWeakestLine = 1.0 / 16;
// Many zeros may keep inputs of different sizes apart, as in a matrix of blocks, or pick some of them exactly.
constexpr double kAsGoodAsZero = 1.0 / 1024;
constexpr double kMostZerosOfAColumn = 0.25;
// Within these, no product of two weights leaves the range of floats.
constexpr double kLeastMagnitude = 1e-9;
constexpr double kGreatestMagnitude = 1e9;

// Calls visit(line, first column, weights) for each line of each panel. Lanes past the last column are zeros.
template <class Visit>
void for_each_line(std::span<const float> weights, int64_t k, int64_t columns, const Visit& visit) {
  for (int64_t first = 0; first < columns; first += kPanel) {
    for (int64_t line = 0; line < k; ++line) {
      std::array<float, kPanel> lanes;
      std::copy_n(weights.data() + first * k + line * kPanel, kPanel, lanes.begin());
      if (columns - first < kPanel) std::fill(lanes.begin() + (columns - first), lanes.end(), 0.0F);
      visit(line, first, lanes);
    }
  }
}

float find_even_magnitude(std::span<const float> weights, int64_t columns) {
  const int64_t k = std::ssize(weights) / round_up(columns, kPanel);
  std::vector<float> of_columns(round_up(columns, kPanel));
  std::vector<std::array<float, kPanel>> of_lines(k);
  for_each_line(weights, k, columns, [&](int64_t line, int64_t first, std::array<float, kPanel> lanes) {
    for (float& weight : lanes) weight *= weight;
    for (int64_t i = 0; i < kPanel; ++i) of_columns[first + i] += lanes[i];
    for (int64_t i = 0; i < kPanel; ++i) of_lines[line][i] += lanes[i];
  });
  of_columns.resize(columns);

  const auto root_mean = [](double sum, int64_t count) { return std::sqrt(sum / static_cast<double>(count)); };
  const double magnitude = root_mean(std::accumulate(of_columns.begin(), of_columns.end(), 0.0), k * columns);
  if (std::isnan(magnitude) || magnitude < kLeastMagnitude || magnitude > kGreatestMagnitude) return 0;
  if (root_mean(std::ranges::min(of_columns), k) < kWeakestColumn * magnitude) return 0;
  for (const auto& squares : of_lines) {
    if (root_mean(std::accumulate(squares.begin(), squares.end(), 0.0), columns) < kWeakestLine * magnitude) return 0;
  }

  const auto least = static_cast<float>(kAsGoodAsZero * magnitude);
  std::vector<int32_t> zeros(round_up(columns, kPanel));
  for_each_line(weights, k, columns, [&](int64_t /*line*/, int64_t first, const std::array<float, kPanel>& lanes) {
    for (int64_t i = 0; i < kPanel; ++i) zeros[first + i] += static_cast<int32_t>(std::abs(lanes[i]) < least);
  });
  zeros.resize(columns);
  return std::ranges::max(zeros) <= kMostZerosOfAColumn * static_cast<double>(k) ? static_cast<float>(magnitude) : 0;
}

std::vector<float> sum_pairs(std::span<const float> weights, int64_t columns) {
  const int64_t panels = ceil_div(columns, kPanel);
  const int64_t k = std::ssize(weights) / (panels * kPanel);
  std::vector<float> all_sums;
  all_sums.reserve(panels * ceil_div(k, kPairedBlock) * kPanel);
  for (int64_t panel = 0; panel < panels; ++panel) {
    for (int64_t first = 0; first < k; first += kPairedBlock) {
      std::array<float, kPanel> sums{};
      for (int64_t line = first; line + kTermsPerPair <= std::min(first + kPairedBlock, k); line += kTermsPerPair) {
        const float* pair = weights.data() + (panel * k + line) * kPanel;
        for (int64_t i = 0; i < kPanel; ++i) sums[i] += pair[i] * pair[kPanel + i];
      }
      all_sums.insert(all_sums.end(), sums.begin(), sums.end());
    }
  }
  return all_sums;
}

}  // namespace

bool WeightSurvey::are_finite() const {
  if (finding_ == kNone)
    finding_ = std::ranges::all_of(weights_, [](float x) { return std::isfinite(x); }) ? kFinite : kNotFinite;
  return finding_ == kFinite;
}

const Pairing& WeightSurvey::pairing(int64_t columns) const {
  const Pairing* known = pairing_;
  if (known != nullptr) return *known;
  auto found = std::make_unique<Pairing>();
  found->magnitude = find_even_magnitude(weights_, columns);
  if (found->magnitude > 0) found->sums_of_pairs = sum_pairs(weights_, columns);
  return pairing_.compare_exchange_strong(known, found.get()) ? *found.release() : *known;
}

}  // namespace cleave::kernels
