// Layer and RMS normalisation. Memory is read once, since a row then stays in the level 1 cache. The variance is taken
// of the centred row, so a large mean does not cancel it.
#include <cmath>

#include "kernels/simd/vector.h"
#include "operators/layer_norm/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The sum of term(x) over the row. Four sums hide the latency of the additions.
template <class Term>
HWY_INLINE float sum_over(const float* row, int64_t count, const Term& term) {
  constexpr int64_t kSums = 4;
  std::array<Vector, kSums> sums{zero(), zero(), zero(), zero()};
  int64_t i = 0;
  for (; i + kSums * kLanes <= count; i += kSums * kLanes) {
    CLEAVE_UNROLL
    for (int64_t s = 0; s < kSums; ++s) sums[s] = hn::Add(sums[s], term(load(row + i + s * kLanes)));
  }
  for (; i < count; i += kLanes) {
    const auto lanes = static_cast<size_t>(std::min(kLanes, count - i));
    sums[0] =
        hn::Add(sums[0], hn::IfThenElseZero(hn::FirstN(Floats(), lanes), term(hn::LoadN(Floats(), row + i, lanes))));
  }
  return hn::ReduceSum(Floats(), hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

HWY_FLATTEN void normalise_row(const RowNormalisation& work, int64_t row) {
  const int64_t count = work.columns;
  const int64_t offset = row * count;
  const float* x = work.input + offset;
  float* y = work.output + offset;
  if (work.residual != nullptr) {
    const float* residual = work.residual + offset;
    float* sum = work.sum != nullptr ? work.sum + offset : y;
    for_each_vector(count, [&](int64_t i, auto lanes) {
      lanes.store(hn::Add(lanes.load(x + i), lanes.load(residual + i)), sum + i);
    });
    x = sum;
  }

  // Measured from the first element, the mean keeps its precision however far from 0 the row lies.
  const Vector origin = splat(work.centres ? x[0] : 0);
  const auto from_origin = [&](Vector value) { return hn::Sub(value, origin); };
  const Vector mean = splat(work.centres ? sum_over(x, count, from_origin) / static_cast<float>(count) : 0);
  const auto centred = [&](Vector value) { return hn::Sub(from_origin(value), mean); };
  const float squares = sum_over(x, count, [&](Vector value) { return hn::Mul(centred(value), centred(value)); });
  const Vector factor = splat(1 / std::sqrt(squares / static_cast<float>(count) + work.epsilon));

  const float* gain = work.gain.row(row);
  const float* bias = work.bias.data != nullptr ? work.bias.row(row) : nullptr;
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Vector unit = hn::Mul(centred(lanes.load(x + i)), factor);
    lanes.store(hn::MulAdd(unit, lanes.load(gain + i), bias != nullptr ? lanes.load(bias + i) : zero()), y + i);
  });
}

}  // namespace

void normalise_rows(const RowNormalisation& work, const Threads& threads) {
  threads.for_ranges(work.rows, work.columns, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) normalise_row(work, row);
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
