// Rows have their zeros in different places, so they cannot share a load of the weights as in a register tile. One row
// at a time takes a wide strip, and each multiply-add reads its weights from the level 1 cache.
#include "kernels/simd/formats/nonzeros.h"

#include <utility>

#include "kernels/machine.h"
#include "kernels/simd/formats/register_tile.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kLongestSegment = 64;
// A segment of six panels takes 24 KiB, and twelve sums leave a few registers free.
constexpr int64_t kMostPanels = std::min<int64_t>(6, 12 / kVectorsPerPanel);

int64_t columns_of(const BlockProduct& product) { return (product.panels - 1) * kPanel + product.last_columns; }
int64_t count_strips(int64_t columns) { return ceil_div(columns, kMostPanels * kPanel); }

Rows left_of(const BlockProduct& product) {
  return {reinterpret_cast<const float*>(product.left.data), product.left.stride / kFloatBytes};
}

// A NaN counts as not zero.
HWY_INLINE uint64_t nonzero_bits(const float* floats, int64_t count) {
  uint64_t zeros = 0;
  const auto take = [&](int64_t i, auto lanes) {
    zeros |= hn::BitsFromMask(Floats(), hn::Eq(lanes.load(floats + i), zero())) << i;
  };
  if (count == kLongestSegment) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kLongestSegment; i += kLanes) take(i, AllLanes());
    return ~zeros;
  }
  for_each_vector(count, take);
  return ~zeros & ((uint64_t{1} << count) - 1);
}

}  // namespace

// Costs are in the times of one multiply-add.
double time_of_skipping(int64_t k, int64_t columns, double density) {
  // A CPU that takes a vector in two halves needs fewer sums to hide the latency, and has more time for all else.
  const bool halves_vectors = machine().multiplier_bytes < kVectorBytes;
  const double fewest_sums = halves_vectors ? 5 : 8;
  const double mispredicted_branch = halves_vectors ? 24 : 48;
  // The cache serves fewer vectors in a cycle than the multipliers could take.
  constexpr double kWaitingForLoads = kLanes == 8 ? 1.2 : kLanes == 16 ? 1.4 : 2;
  constexpr double kSumInAndOut = 3;
  constexpr double kVectorToBits = 2;

  const auto vectors = static_cast<double>(ceil_div(columns, kLanes));
  const auto strips = static_cast<double>(count_strips(columns));
  const auto segments = static_cast<double>(ceil_div(k, kLongestSegment));
  const double loads = (vectors + strips / 2) * (halves_vectors ? 1 : kWaitingForLoads);
  const double per_nonzero = std::max(loads, fewest_sums * strips);
  const double per_segment = kSumInAndOut * vectors + mispredicted_branch * strips;
  return (density * per_nonzero + per_segment * segments / static_cast<double>(k) + kVectorToBits / kLanes) / vectors;
}

double sample_density(Rows matrix, int64_t rows, int64_t k, int64_t samples) {
  const int64_t length = std::min(k, kLongestSegment);
  const int64_t row_step = rows / samples;
  const int64_t k_step = (k - length) / samples;
  int64_t count = 0;
  for (int64_t i = 0; i < samples; ++i)
    count += std::popcount(nonzero_bits(matrix.row(row_step / 2 + i * row_step) + i * k_step, length));
  return static_cast<double>(count) / static_cast<double>(samples * length);
}

bool looks_sparse(const BlockProduct& product) {
  constexpr int64_t kSamples = 4;
  constexpr double kSamplingError = 0.1;
  if (product.k == 0) return false;
  // The first run of a patch is more often padding.
  const Rows middle_run = left_of(product).from(0, product.runs.count / 2 * product.runs.stride / kFloatBytes);
  const double density = sample_density(middle_run, product.rows, product.k, kSamples);
  return density < 1 && time_of_skipping(product.k, columns_of(product), std::max(density - kSamplingError, 0.0)) < 1;
}

Nonzeros::Nonzeros(const BlockProduct& whole)
    : segment_count_(whole.runs.count * ceil_div(whole.k, kLongestSegment)),
      segments_(segment_count_),
      bits_(segment_count_ * whole.rows),
      strip_panels_(ceil_div(whole.panels, count_strips(columns_of(whole)))) {
  const std::span segments(segments_.data(), segment_count_);
  const int64_t in_a_run = segment_count_ / whole.runs.count;
  for (int64_t index = 0; index < segment_count_; ++index) {
    const int64_t run = index / in_a_run;
    const Range part = part_of(whole.k, in_a_run, index % in_a_run, kLanes);
    segments[index] = {.left_offset = run * whole.runs.stride / kFloatBytes + part.begin,
                       .right_offset = (run * whole.k + part.begin) * kLineBytes,
                       .length = part.size(),
                       .used = 0};
  }
  int64_t count = 0;
  for (int64_t row = 0; row < whole.rows; ++row) {
    uint64_t* bits = bits_.data() + row;
    for (Segment& segment : segments) {
      const uint64_t found = nonzero_bits(left_of(whole).row(row) + segment.left_offset, segment.length);
      *bits = found;
      bits += whole.rows;
      segment.used |= found;
      count += std::popcount(found);
    }
  }
  const int64_t elements = whole.rows * whole.runs.count * whole.k;
  are_few_ =
      time_of_skipping(whole.k, columns_of(whole), static_cast<double>(count) / static_cast<double>(elements)) < 1;
}

// The product with kVectors vectors of columns, of which the last may be ragged.
template <int64_t kVectors>
class Nonzeros::Strip {
 public:
  static HWY_FLATTEN void multiply(const Nonzeros& nonzeros, const BlockProduct& product) {
    const int64_t columns = columns_of(product);
    const Rows left = left_of(product);
    const Scratch memory((nonzeros.segment_count_ > 1 ? product.rows + 1 : 1) * kColumns);
    float* bias = memory.data();
    const MutableRows partial_sums{bias + kColumns, kColumns};
    for (int64_t i = 0; i < kColumns; i += kLanes)
      store(product.bias != nullptr ? load_until(product.bias, i, columns) : zero(), bias + i);

    for (int64_t index = 0; index < nonzeros.segment_count_; ++index) {
      const Segment& segment = nonzeros.segments_.data()[index];
      const bool is_last = index + 1 == nonzeros.segment_count_;
      const Panels panels = panels_at(product, segment.right_offset);
      const Rows earlier = index == 0 ? Rows{bias, 0} : Rows(partial_sums);
      const uint64_t* bits = nonzeros.bits_.data() + index * product.rows;

      // The next strip comes after the last segment.
      const Segment& next = nonzeros.segments_.data()[is_last ? 0 : index + 1];
      const int64_t distance =
          next.right_offset - segment.right_offset + (is_last ? kPanels * product.right.stride : 0);
      const int64_t fetches_per_row = ceil_div(std::popcount(next.used), product.rows);
      uint64_t unfetched = next.used;

      for (int64_t row = 0; row < product.rows; ++row) {
        for (int64_t fetch = 0; fetch < fetches_per_row && unfetched != 0; ++fetch, unfetched &= unfetched - 1)
          prefetch_lines(panels, distance + std::countr_zero(unfetched) * kLineBytes);
        const float* factors = left.row(row) + segment.left_offset;
        prefetch_floats<kLongestSegment>(factors + left.stride);
        if (is_last) {
          prefetch_floats<kColumns>(product.sums.row(row));
          if (product.addend.data != nullptr) prefetch_floats<kColumns>(product.addend.row(row));
        }

        Sums sums;
        for_each_sum(sums, [&](Vector& sum, int64_t i) { sum = load(earlier.row(row) + i); });
        add_products(sums, factors, bits[row], panels);
        if (!is_last) {
          for_each_sum(sums, [&](Vector& sum, int64_t i) { store(sum, partial_sums.row(row) + i); });
        } else if (columns == kColumns) {
          finish(sums, product, row, AllLanes());
        } else {
          finish(sums, product, row, FirstLanes{static_cast<size_t>(columns % kLanes)});
        }
      }
    }
  }

 private:
  static constexpr int64_t kColumns = kVectors * kLanes;
  static constexpr int64_t kPanels = ceil_div(kVectors, kVectorsPerPanel);
  using Sums = std::array<Vector, kVectors>;
  using Panels = std::array<const std::byte*, kPanels>;

  template <class Visit>
  static HWY_INLINE void for_each_sum(Sums& sums, const Visit& visit) {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) visit(sums[v], v * kLanes);
  }

  static HWY_INLINE Panels panels_at(const BlockProduct& product, int64_t offset) {
    Panels panels;
    CLEAVE_UNROLL
    for (int64_t panel = 0; panel < kPanels; ++panel) {
      panels[panel] = product.right.row(panel) + offset;
      // Otherwise GCC adds up each address anew in the innermost loop.
      asm("" : "+r"(panels[panel]));
    }
    return panels;
  }

  static HWY_INLINE void prefetch_lines(const Panels& panels, int64_t offset) {
    CLEAVE_UNROLL
    for (const std::byte* panel : panels) prefetch(panel + offset);
  }

  template <int64_t kCount>
  static HWY_INLINE void prefetch_floats(const float* first) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kCount; i += kLineFloats) __builtin_prefetch(first + i);
  }

  static HWY_INLINE void add_products(Sums& sums, const float* factors, uint64_t bits, const Panels& panels) {
    for (; bits != 0; bits &= bits - 1) {
      const auto k = static_cast<int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits));
      const Vector x = splat(factors[k]);
      for_each_sum(sums, [&](Vector& sum, int64_t i) {
        const auto* line = reinterpret_cast<const float*>(panels[i / kPanel] + k * kLineBytes);
        sum = hn::MulAdd(x, load(line + i % kPanel), sum);
      });
    }
  }

  template <class Lanes>
  static HWY_INLINE void finish(Sums& sums, const BlockProduct& product, int64_t row, Lanes last) {
    const auto is_last = [](int64_t i) { return i + kLanes == kColumns; };
    if (const float* addend = product.addend.from(row, 0).data) {
      for_each_sum(sums, [&](Vector& sum, int64_t i) {
        sum = hn::Add(sum, is_last(i) ? last.load(addend + i) : load(addend + i));
      });
    }
    if (const float low = product.bounds.low; low != Bounds().low)
      for_each_sum(sums, [&](Vector& sum, int64_t) { sum = at_least(sum, splat(low)); });
    if (const float high = product.bounds.high; high != Bounds().high)
      for_each_sum(sums, [&](Vector& sum, int64_t) { sum = at_most(sum, splat(high)); });
    float* results = product.sums.row(row);
    for_each_sum(sums,
                 [&](Vector& sum, int64_t i) { is_last(i) ? last.store(sum, results + i) : store(sum, results + i); });
  }
};

void Nonzeros::multiply(const BlockProduct& strip) const {
  static constexpr auto kByVectors = []<int64_t... kIndices>(std::integer_sequence<int64_t, kIndices...>) {
    return std::array{Strip<kIndices + 1>::multiply...};
  }(std::make_integer_sequence<int64_t, kMostPanels * kVectorsPerPanel>());
  kByVectors[ceil_div(columns_of(strip), kLanes) - 1](*this, strip);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
