// A run of neighbouring taps stays in registers while the pixels go past, so each pixel is loaded once for all of them.
// With 3, 5 or 7 taps in a row, the rate of multiply-adds is then the limit.
#include "kernels/simd/depthwise.h"

#include "kernels/scratch.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Some neighbouring taps of one row of the window, over the outputs of a tile.
struct TapRun {
  const float* weights;
  const float* first_input;
  // Bit i is set unless input i is padding.
  uint32_t inside;
};

// Otherwise GCC works out each of a loop's addresses beforehand, and keeps them on the stack.
template <class Pointer>
HWY_INLINE void advance(Pointer& pointer, int64_t step) {
  pointer += step;
  asm("" : "+r"(pointer));
}

// Input i serves the pixel p through tap i - p * kStride. Runs of one tap take any stride and dilation. A tile has
// kVectors vectors of each pixel. If that is more than one, it divides the channels. With kHasRest, the taps after the
// last whole run are runs of one, and the stride is 1.
template <int64_t kRun, int64_t kStride, int64_t kVectors = 1, bool kHasRest = false>
class RunsOfTaps {
 public:
  static HWY_FLATTEN void convolve(const DepthwiseRow& row) {
    const int64_t taps = row.horizontal.size;
    const int64_t in_runs = taps / kRun * kRun;
    const ScratchOf<TapRun> memory(std::ssize(row.inputs) * taps);
    const int64_t input_step = row.pixel_stride * (kRun == 1 ? row.horizontal.stride : 1);
    const int64_t weight_step = row.weights.stride;
    for (int64_t x = row.columns.begin; x < row.columns.end; x += kPixels) {
      const int64_t count = std::min(kPixels, row.columns.end - x);
      const std::span<TapRun> runs = list_runs<kRun>(row, {x, x + count}, {0, in_runs}, memory.data());
      std::span<TapRun> rest;
      if constexpr (kHasRest) rest = list_runs<1>(row, {x, x + count}, {in_runs, taps}, runs.data() + runs.size());
      const Rows residual = row.residual.from(x - row.columns.begin, 0);
      const MutableRows output = row.output.from(x - row.columns.begin, 0);
      const auto convolve_tile = [&](int64_t channel, auto lanes) {
        Sums sums;
        for_each_sum(sums, [&](Vector& sum, int64_t, int64_t i) {
          sum = row.bias != nullptr ? lanes.load(row.bias + channel + i) : zero();
        });
        for (const TapRun& run : runs)
          add<kRun>(sums, {run.weights + channel, weight_step}, {run.first_input + channel, input_step}, run.inside,
                    lanes);
        for (const TapRun& run : rest)
          add<1>(sums, {run.weights + channel, weight_step}, {run.first_input + channel, input_step}, run.inside,
                 lanes);
        finish(sums, count, residual.from(0, channel), row.bounds, {output.data + channel, output.stride}, lanes);
      };
      if constexpr (kVectors == 1) {
        for_each_vector(row.channels, convolve_tile);
      } else {
        for (int64_t channel = 0; channel < row.channels; channel += kVectors * kLanes)
          convolve_tile(channel, AllLanes());
      }
    }
  }

 private:
  static constexpr int64_t kPixels = kDepthwisePixels / kVectors;
  using Channels = std::array<Vector, kVectors>;
  using Sums = std::array<Channels, kPixels>;

  template <class Visit>
  static HWY_INLINE void for_each_sum(Sums& sums, const Visit& visit) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kPixels * kVectors; ++i)
      visit(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors * kLanes);
  }

  template <class Lanes>
  static HWY_INLINE Channels load_channels(const float* from, Lanes lanes) {
    Channels channels;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) channels[v] = lanes.load(from + v * kLanes);
    return channels;
  }

  template <int64_t kTaps>
  static HWY_NOINLINE std::span<TapRun> list_runs(const DepthwiseRow& row, Range pixels, Range taps, TapRun* runs) {
    const Window& window = row.horizontal;
    const Window inputs{.size = (pixels.size() - 1) * kStride + kTaps, .dilation = kTaps == 1 ? window.stride : 1};
    size_t count = 0;
    for (int64_t y = 0; y < std::ssize(row.inputs); ++y) {
      for (int64_t tap = taps.begin; tap < taps.end && row.inputs[y] != nullptr; tap += kTaps) {
        const int64_t left = window.position(pixels.begin, tap) - row.input_columns.begin;
        const Range inside = inputs.taps_within(left, 0, row.input_columns.size());
        runs[count++] = {row.weights.row(y * window.size + tap), row.inputs[y] + left * row.pixel_stride,
                         (1U << inside.end) - (1U << inside.begin)};
      }
    }
    return {runs, count};
  }

  template <int64_t kTaps, class Lanes>
  static HWY_INLINE void add(Sums& sums, Rows weights, Rows inputs, uint32_t inside, Lanes lanes) {
    std::array<Channels, kTaps> taps;
    CLEAVE_UNROLL
    for (int64_t tap = 0; tap < kTaps; ++tap, advance(weights.data, weights.stride))
      taps[tap] = load_channels(weights.data, lanes);
#pragma GCC unroll 24
    for (int64_t i = 0; i < (kPixels - 1) * kStride + kTaps; ++i, advance(inputs.data, inputs.stride)) {
      if (HWY_UNLIKELY((inside & 1U << i) == 0)) continue;
      const Channels x = load_channels(inputs.data, lanes);
      for_each_sum(sums, [&](Vector& sum, int64_t pixel, int64_t channel) {
        const int64_t tap = i - pixel * kStride;
        if (tap >= 0 && tap < kTaps) sum = hn::MulAdd(taps[tap][channel / kLanes], x[channel / kLanes], sum);
      });
    }
  }

  template <class Lanes>
  static HWY_INLINE void finish(Sums& sums, int64_t count, Rows residual, const Bounds& bounds, MutableRows output,
                                Lanes lanes) {
    if (residual.data != nullptr) {
      CLEAVE_UNROLL
      for (int64_t pixel = 0; pixel < kPixels; ++pixel, advance(residual.data, residual.stride)) {
        CLEAVE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) {
          if (pixel < count) sums[pixel][v] = hn::Add(sums[pixel][v], lanes.load(residual.data + v * kLanes));
        }
      }
    }
    if (const float low = bounds.low; low != Bounds().low)
      for_each_sum(sums, [&](Vector& sum, int64_t, int64_t) { sum = at_least(sum, splat(low)); });
    if (const float high = bounds.high; high != Bounds().high)
      for_each_sum(sums, [&](Vector& sum, int64_t, int64_t) { sum = at_most(sum, splat(high)); });
    CLEAVE_UNROLL
    for (int64_t pixel = 0; pixel < kPixels; ++pixel, advance(output.data, output.stride)) {
      if (pixel == count) break;
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) lanes.store(sums[pixel][v], output.data + v * kLanes);
    }
  }
};

}  // namespace

void convolve_row(const DepthwiseRow& row) {
  const Window& window = row.horizontal;
  const auto has_runs = [&](int64_t run, int64_t stride) {
    return window.size % run == 0 && window.stride == stride && window.dilation == 1;
  };
  if (has_runs(7, 1)) return RunsOfTaps<7, 1>::convolve(row);
  if (has_runs(5, 1)) return RunsOfTaps<5, 1>::convolve(row);
  if (has_runs(5, 2)) return RunsOfTaps<5, 2>::convolve(row);
  // The cache would lose a line of such pixels before its second vector is read.
  if constexpr (2 * kLanes == kLineFloats) {
    const bool takes_whole_lines = row.pixel_stride % kCrowdingStride == 0 && row.channels % kLineFloats == 0;
    if (takes_whole_lines && has_runs(3, 1)) return RunsOfTaps<3, 1, 2>::convolve(row);
    if (takes_whole_lines && has_runs(3, 2)) return RunsOfTaps<3, 2, 2>::convolve(row);
  }
  if (has_runs(3, 1)) return RunsOfTaps<3, 1>::convolve(row);
  if (has_runs(3, 2)) return RunsOfTaps<3, 2>::convolve(row);
  if (window.size > 5 && window.stride == 1 && window.dilation == 1)
    return RunsOfTaps<5, 1, 1, /*kHasRest=*/true>::convolve(row);
  RunsOfTaps<1, 1>::convolve(row);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
