// The product kernels for 16-bit integers.
#include "kernels/simd/formats/int16.h"

#include <cmath>

#include "kernels/simd/formats/register_tile.h"
#include "kernels/simd/formats/sparse_rows.h"
#include "kernels/simd/formats/sum_of_squares.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Between these, a sum of squares has neither overflowed nor lost anything that matters.
constexpr float kLeastSum = 1e-28F;
constexpr float kGreatestSum = 1e36F;
constexpr float kLeastMagnitude = 1e-30F;

float wanted_norm(int64_t count) { return 32700 - std::sqrt(static_cast<float>(count)) / 2; }

struct Scaling {
  Vector factor;
  Vector scale;
};

// For any magnitudes. `sum_of_squares(f)` is that of the elements times f.
template <class SumOfSquares>
HWY_INLINE Scaling scaling_from_largest(Vector largest, float norm, const SumOfSquares& sum_of_squares) {
  // A quarter, because the reciprocal of the very largest floats is denormal.
  const Vector unit = at_least(hn::Mul(largest, splat(0.25F)), splat(kLeastMagnitude));
  const Vector reciprocal = hn::Div(splat(1), unit);
  const Vector excess = hn::Div(hn::Sqrt(at_least(sum_of_squares(reciprocal), splat(1))), splat(norm));
  return {hn::Div(reciprocal, excess), hn::Mul(unit, excess)};
}

HWY_NOINLINE Scaling scaling_of_extreme_row(const float* row, int64_t count, float norm) {
  Vector largest = zero();
  for_each_vector(count, [&](int64_t i, auto lanes) { largest = hn::Max(largest, hn::Abs(lanes.load(row + i))); });
  return scaling_from_largest(hn::MaxOfLanes(Floats(), largest), norm, [&](Vector factor) {
    Vector sum = zero();
    for_each_vector(count, [&](int64_t i, auto lanes) {
      const Vector x = hn::Mul(lanes.load(row + i), factor);
      sum = hn::MulAdd(x, x, sum);
    });
    return hn::SumOfLanes(Floats(), sum);
  });
}

HWY_NOINLINE Scaling scaling_of_extreme_columns(const float* columns, int64_t k, float norm) {
  Vector largest = zero();
  for (int64_t i = 0; i < k; ++i) largest = hn::Max(largest, hn::Abs(load(columns + i * kPanel)));
  return scaling_from_largest(largest, norm, [&](Vector factor) {
    Vector sum = zero();
    for (int64_t i = 0; i < k; ++i) {
      const Vector x = hn::Mul(load(columns + i * kPanel), factor);
      sum = hn::MulAdd(x, x, sum);
    }
    return sum;
  });
}

HWY_INLINE void write_row(const float* row, int64_t count, Vector factor, std::byte* pairs) {
  const auto write = [&](Vector first, Vector second) {
    store_bytes(to_pairs(first, second, factor), pairs);
    pairs += kVectorBytes;
  };
  int64_t i = 0;
  for (; i + 2 * kLanes <= count; i += 2 * kLanes) write(load(row + i), load(row + i + kLanes));
  if (i < count) write(load_until(row, i, count), load_until(row, i + kLanes, count));
}

HWY_FLATTEN void quantise_rows(const Quantiser& /*unused*/, Rows from, int64_t rows, int64_t count,
                               MutablePackedRows pairs, MutableRows scales) {
  const float norm = wanted_norm(count);
  // Short rows go in batches, which share one root and one division and hide the latency of the sums.
  constexpr int64_t kBatchFloats = 4096;
  const int64_t batch = std::clamp<int64_t>(kBatchFloats / std::max<int64_t>(count, 1), 1, kLanes);
  std::array<float, kLanes> sums{};
  std::array<float, kLanes> factors{};
  std::array<float, kLanes> units{};
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t size = std::min(batch, rows - first);
    for (int64_t i = 0; i < size; ++i) sums[i] = sum_of_squares_of_row(from.row(first + i), count);
    const Vector lengths = hn::Sqrt(load(sums.data()));
    store(hn::Div(splat(norm), lengths), factors.data());
    store(hn::Mul(lengths, splat(1 / norm)), units.data());
    for (int64_t i = 0; i < size; ++i) {
      const float* row = from.row(first + i);
      const Scaling scaling = sums[i] >= kLeastSum && sums[i] <= kGreatestSum
                                  ? Scaling{splat(factors[i]), splat(units[i])}
                                  : scaling_of_extreme_row(row, count, norm);
      write_row(row, count, scaling.factor, pairs.row(first + i));
      *scales.row(first + i) = hn::GetLane(scaling.scale);
    }
  }
}

HWY_FLATTEN void quantise_panel(const float* from, int64_t k, std::byte* pairs, float* scales) {
  const float norm = wanted_norm(k);
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    const float* columns = from + lane;
    const Vector sums = sum_of_squares(columns, k, kPanel);
    const Vector lengths = hn::Sqrt(sums);
    const bool is_ordinary =
        hn::AllTrue(Floats(), hn::And(hn::Ge(sums, splat(kLeastSum)), hn::Le(sums, splat(kGreatestSum))));
    const Scaling scaling = is_ordinary ? Scaling{hn::Div(splat(norm), lengths), hn::Mul(lengths, splat(1 / norm))}
                                        : scaling_of_extreme_columns(columns, k, norm);
    store(scaling.scale, scales + lane);

    std::byte* to = pairs + lane * kFloatBytes;
    const auto write = [&](Vector first, Vector second) {
      const auto both = hn::InterleaveEven(Shorts(), rounded(first, scaling.factor), rounded(second, scaling.factor));
      store_bytes(both, to);
      to += kLineBytes;
    };
    for (int64_t i = 0; i + 1 < k; i += 2) write(load(columns + i * kPanel), load(columns + (i + 1) * kPanel));
    if (k % 2 != 0) write(load(columns + (k - 1) * kPanel), zero());
  }
}

HWY_FLATTEN void dequantise_panels(const Weights& weights, int64_t panels, int64_t k, float* to) {
  for (int64_t line = 0; line < panels * k / 2; ++line) {
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      const IntegerVector both = load_as(Integers(), weights.panels + line * kLineBytes + lane * kFloatBytes);
      const Vector scale = load(weights.scales + 2 * line / k * kPanel + lane);
      const auto scaled = [&](Vector integers) { return hn::Mul(hn::Mul(integers, splat(0x1p-16F)), scale); };
      store(scaled(first_of_pairs(both)), to + 2 * line * kPanel + lane);
      store(scaled(second_of_pairs(both)), to + (2 * line + 1) * kPanel + lane);
    }
  }
}

template <auto kAccumulate, auto kAccumulateSparse = kAccumulate>
constexpr ProductKernel kKernelWith = on_vectors<WordMultiplier<Integers, 2, kAccumulate>>(
    4, {.multiply_nonzeros = SparseRoutine<Integers, kAccumulateSparse>::multiply,
        .pack_rows = quantise_rows,
        .pack_panel = quantise_panel,
        .unpack_panels = dequantise_panels});

#if CLEAVE_X86_ASSEMBLY
HWY_INLINE void add_pair_products_by_vnni(IntegerVector& sum, IntegerVector a, IntegerVector b) {
  if constexpr (HWY_TARGET == HWY_AVX2) {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
}
#endif

}  // namespace

ProductKernel int16_kernel([[maybe_unused]] const Extensions& extensions, int64_t /*rows*/) {
#if CLEAVE_X86_ASSEMBLY
  if (extensions.dot_products == DotProducts::kVnni) return kKernelWith<add_pair_products_by_vnni>;
#endif
  return kKernelWith<add_pair_products, add_pair_products_freely>;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
