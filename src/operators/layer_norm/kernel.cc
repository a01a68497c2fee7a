// Layer and RMS normalisation. Memory is read once, since a row then stays in the level 1 cache. The variance is taken
// of the centred row, so a large mean does not cancel it.
#include <algorithm>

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
  for (; i + kLanes <= count; i += kLanes) sums[0] = hn::Add(sums[0], term(load(row + i)));
  if (i < count) {
    const auto lanes = static_cast<size_t>(count - i);
    sums[0] =
        hn::Add(sums[0], hn::IfThenElseZero(hn::FirstN(Floats(), lanes), term(hn::LoadN(Floats(), row + i, lanes))));
  }
  return hn::ReduceSum(Floats(), hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
}

struct Centring {
  HWY_INLINE Vector operator()(Vector x) const { return hn::Sub(hn::Sub(x, origin), mean); }

  Vector origin;
  Vector mean;
};

// The rows to normalise: the input's, or their sums with the residual, which it writes.
HWY_INLINE Rows add_residual(const RowNormalisation& work, Range rows) {
  const int64_t offset = rows.begin * work.columns;
  const float* x = work.input + offset;
  if (work.residual == nullptr) return {x, work.columns};
  const float* residual = work.residual + offset;
  float* sum = (work.sum != nullptr ? work.sum : work.output) + offset;
  for_each_vector(rows.size() * work.columns, [&](int64_t i, auto lanes) {
    lanes.store(hn::Add(lanes.load(x + i), lanes.load(residual + i)), sum + i);
  });
  return {sum, work.columns};
}

// Each stage of a row waits for the one before. So short rows take each stage together, and their waits overlap.
HWY_FLATTEN void normalise_block(const RowNormalisation& work, Range rows) {
  const int64_t count = work.columns;
  const Vector columns = splat(static_cast<float>(count));
  const Rows x = add_residual(work, rows);

  // Measured from the first element, the mean keeps its precision however far from 0 the row lies.
  std::array<float, kLanes> origins{};
  std::array<float, kLanes> means{};
  for (int64_t row = 0; work.centres && row < rows.size(); ++row) {
    origins[row] = *x.row(row);
    const Vector origin = splat(origins[row]);
    means[row] = sum_over(x.row(row), count, [&](Vector value) { return hn::Sub(value, origin); });
  }
  store(hn::Div(load(means.data()), columns), means.data());

  std::array<float, kLanes> factors{};
  for (int64_t row = 0; row < rows.size(); ++row) {
    const Centring centred{splat(origins[row]), splat(means[row])};
    factors[row] = sum_over(x.row(row), count, [&](Vector value) { return hn::Mul(centred(value), centred(value)); });
  }
  const Vector variances = hn::Div(load(factors.data()), columns);
  store(hn::Div(splat(1), hn::Sqrt(hn::Add(variances, splat(work.epsilon)))), factors.data());

  for (int64_t row = 0; row < rows.size(); ++row) {
    const Centring centred{splat(origins[row]), splat(means[row])};
    const Vector factor = splat(factors[row]);
    const float* from = x.row(row);
    const float* gain = work.gain.row(rows.begin + row);
    const float* bias = work.bias.row(rows.begin + row);
    float* to = work.output + (rows.begin + row) * count;
    for_each_vector(count, [&](int64_t i, auto lanes) {
      const Vector unit = hn::Mul(centred(lanes.load(from + i)), factor);
      lanes.store(hn::MulAdd(unit, lanes.load(gain + i), bias != nullptr ? lanes.load(bias + i) : zero()), to + i);
    });
  }
}

}  // namespace

void normalise_rows(const RowNormalisation& work, const Threads& threads) {
  constexpr int64_t kBlockFloats = 2048;
  const int64_t block = std::clamp<int64_t>(kBlockFloats / work.columns, 1, kLanes);
  threads.for_ranges(work.rows, work.columns, [&](Range rows) {
    for (int64_t top = rows.begin; top < rows.end; top += block)
      normalise_block(work, {top, std::min(top + block, rows.end)});
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
