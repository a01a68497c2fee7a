// Centres, smooths and rotates rows. It takes about half a cycle for each element with AVX-512.
#include "kernels/scratch.h"
#include "kernels/simd/byte_grid.h"
#include "kernels/simd/formats/int8.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Exchanges the lanes that are kDistance apart.
template <int64_t kDistance>
HWY_INLINE Vector swap_lanes(Vector x) {
  if constexpr (kDistance == 1) {
    return hn::Reverse2(Floats(), x);
  } else if constexpr (kDistance == 2) {
    return hn::Shuffle1032(x);
  } else {
    const IntegerVector partners = hn::Xor(hn::Iota(Integers(), 0), hn::Set(Integers(), kDistance));
    return hn::TableLookupLanes(x, hn::IndicesFromVec(Floats(), partners));
  }
}

// The Hadamard transform, without its normalisation. Each stage turns the pairs at one distance into their sum and
// their difference. The distance doubles from 1 whatever the vectors' width, so that all CPUs round alike.
template <int64_t kDistance = 1, size_t kVectors>
HWY_INLINE void hadamard(std::array<Vector, kVectors>& block) {
  if constexpr (kDistance < kLanes) {
    const auto is_second = hn::TestBit(hn::Iota(Integers(), 0), hn::Set(Integers(), kDistance));
    const Vector signs = hn::IfThenElse(hn::RebindMask(Floats(), is_second), splat(-1), splat(1));
    _Pragma("GCC unroll 32") for (Vector& x : block) x = hn::MulAdd(x, signs, swap_lanes<kDistance>(x));
  } else {
    constexpr size_t kApart = kDistance / kLanes;
    _Pragma("GCC unroll 32") for (size_t i = 0; i < kVectors; ++i) {
      if ((i & kApart) != 0) continue;
      const Vector first = block[i];
      block[i] = hn::Add(first, block[i + kApart]);
      block[i + kApart] = hn::Sub(first, block[i + kApart]);
    }
  }
  if constexpr (2 * kDistance < static_cast<int64_t>(kVectors) * kLanes) hadamard<2 * kDistance>(block);
}

HWY_INLINE void fill_padding(float* row, int64_t written) {
  for (int64_t i = written; i % abi::int8::kPaddedTo != 0; i += kLanes) store(zero(), row + i);
}

template <int64_t kBlock>
HWY_FLATTEN void rotate_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t count, MutableRows to,
                             uint32_t* magnitudes) {
  constexpr int64_t kVectors = kBlock / kLanes;
  // The rows usually follow each other, and come from another core's cache.
  constexpr int64_t kFloatsAhead = 512;
  const float* centre = quantiser.centre;
  const float* smoothing = quantiser.smoothing;
  const int64_t period = quantiser.period;
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = from.row(row);
    float* y = to.row(row);
    Largest largest;
    int64_t entry = 0;
    const auto rotate_block = [&](int64_t first, const auto& read) {
      std::array<Vector, kVectors> block;
      _Pragma("GCC unroll 32") for (int64_t v = 0; v < kVectors; ++v) {
        const int64_t i = entry + v * kLanes;
        if (v * kLanes % kLineFloats == 0) __builtin_prefetch(x + first + v * kLanes + kFloatsAhead);
        block[v] = hn::Mul(hn::Sub(read(first + v * kLanes), load(centre + i)), load(smoothing + i));
      }
      hadamard(block);
      _Pragma("GCC unroll 32") for (int64_t v = 0; v < kVectors; ++v) {
        largest.take(block[v]);
        store(block[v], y + first + v * kLanes);
      }
      entry = entry + kBlock < period ? entry + kBlock : 0;
    };
    int64_t first = 0;
    for (; first + kBlock <= count; first += kBlock) rotate_block(first, [&](int64_t i) { return load(x + i); });
    if (first < count) rotate_block(first, [&](int64_t i) { return load_until(x, i, count); });
    fill_padding(y, round_up(count, kBlock));
    magnitudes[row] = largest.bits();
  }
}

// The results are whole numbers from -128 to 127, or NaN.
HWY_FLATTEN void divide_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t count, MutableRows to,
                             uint32_t* magnitudes) {
  const float scale = quantiser.scale;
  const float inverse = 1 / scale;
  const Vector zero_point = splat(static_cast<float>(zero_point_of(quantiser)));
  for (int64_t row = 0; row < rows; ++row) {
    const float* x = from.row(row);
    float* y = to.row(row);
    Largest largest;
    for_each_vector(count, [&](int64_t i, auto lanes) {
      const Vector steps = hn::Round(in_steps_of(lanes.load(x + i), scale, inverse));
      const Vector whole = clamp(hn::Add(steps, zero_point), -128, 127);
      largest.take(whole);
      store(whole, y + i);
    });
    fill_padding(y, round_up(count, kLanes));
    magnitudes[row] = largest.bits();
  }
}

HWY_FLATTEN void copy_rows(const Quantiser& /*quantiser*/, Rows from, int64_t rows, int64_t count, MutableRows to,
                           uint32_t* magnitudes) {
  for (int64_t row = 0; row < rows; ++row) {
    Largest largest;
    for_each_vector(count, [&](int64_t i, auto lanes) {
      const Vector x = lanes.load(from.row(row) + i);
      largest.take(x);
      store(x, to.row(row) + i);
    });
    fill_padding(to.row(row), round_up(count, kLanes));
    magnitudes[row] = largest.bits();
  }
}

}  // namespace

void prepare_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t count, MutableRows to,
                  uint32_t* magnitudes) {
  static_assert(abi::int8::kRotations == std::array<int64_t, 3>{128, 64, 32});
  const auto prepare = quantiser.kind == Quantiser::kStatic      ? divide_rows
                       : quantiser.kind == Quantiser::kPlainRows ? copy_rows
                       : quantiser.rotation == 128               ? rotate_rows<128>
                       : quantiser.rotation == 64                ? rotate_rows<64>
                                                                 : rotate_rows<32>;
  prepare(quantiser, from, rows, count, to, magnitudes);
}

void find_range(const RangeSearch& work, const Threads& threads) {
  const int64_t tasks = threads.task_count(static_cast<double>(work.count) / 4);
  const ScratchOf<Bounds> memory(tasks);
  const std::span ranges(memory.data(), tasks);
  threads.parallel_for(tasks, [&](int64_t task) HWY_FLATTEN {
    const Range part = part_of(work.count, tasks, task, kLineFloats);
    Vector least = zero();
    Vector greatest = zero();
    for_each_vector(part.size(), [&](int64_t i, auto lanes) {
      const Vector x = lanes.load(work.input + part.begin + i);
      least = at_most(least, x);
      greatest = at_least(greatest, x);
    });
    ranges[task] = {hn::ReduceMin(Floats(), least), hn::ReduceMax(Floats(), greatest)};
  });
  *work.result = {std::ranges::min(ranges, {}, &Bounds::low).low, std::ranges::max(ranges, {}, &Bounds::high).high};
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
