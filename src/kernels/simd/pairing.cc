#include "kernels/simd/pairing.h"

#include <cmath>
#include <utility>

#include "kernels/simd/nonzeros.h"
#include "kernels/weight_survey.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// As a share of the time of plain products, as measured on Zen 5. Each row must be scaled, and each sum must start from
// its row and its column. With few rows the time goes to reading the weights.
double time_of_pairs(const Linear& work) {
  const auto columns = static_cast<double>((work.is_gated() ? 2 : 1) * work.columns);
  const auto k = static_cast<double>(work.k);
  return 0.79 + (8 + 300 / k) / columns + 6.5 / k + 2.4 / static_cast<double>(work.rows);
}

// Returns their magnitude, which is 0 if they cannot be paired.
float pair_up(Weights& weights, int64_t columns) {
  if (weights.survey == nullptr) return 0;
  const Pairing& pairing = weights.survey->pairing(columns);
  weights = {.format = &kPairedFloat, .panels = weights.panels, .block_scales = pairing.sums_of_pairs.data()};
  return pairing.magnitude;
}

}  // namespace

Linear paired_if_faster(Linear work, FunctionRef<double()> density) {
  const Pairs pairs = std::exchange(work.extensions.pairs, Pairs::kNever);
  if (pairs == Pairs::kNever || work.weights.survey == nullptr || work.k == 0) return work;
  // The tiles are faster still, and take plain floats.
  if (work.extensions.tiles.unit != Tiles::kNone) return work;
  if (pairs == Pairs::kWhereFaster) {
    // A smaller gain is not worth the coarser rounding.
    constexpr double kLongestTime = 0.95;
    const double time = time_of_pairs(work);
    if (time > kLongestTime) return work;
    if (!work.is_gated() && time_of_skipping(float_kernel(), work.k, work.columns, density()) < time) return work;
  }
  Linear paired = work;
  const float magnitude = pair_up(paired.weights, work.columns);
  if (magnitude == 0) return work;
  // A gate meets the same scaled rows.
  constexpr float kWidestRatio = 4;
  const float of_gate = work.is_gated() ? pair_up(paired.gate, work.columns) : magnitude;
  if (std::max(magnitude, of_gate) > kWidestRatio * std::min(magnitude, of_gate)) return work;
  paired.quantiser.scale = std::sqrt(magnitude * of_gate);
  return paired;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
