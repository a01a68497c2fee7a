// A run of neighbouring taps stays in registers while the pixels go past, so each pixel is loaded once for all of them.
// With 3, 5 or 7 taps in a row, the rate of multiply-adds is then the limit.
#include "kernels/simd/depthwise.h"

#include "kernels/scratch.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

using PixelSums = std::array<Vector, kDepthwisePixels>;

// Some neighbouring taps of one row of the window, over kDepthwisePixels outputs.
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

// Input i serves the pixel p through tap i - p * kStride. Runs of one tap take any stride and dilation.
template <int64_t kRun, int64_t kStride>
class RunsOfTaps {
 public:
  static HWY_FLATTEN void convolve(const DepthwiseRow& row) {
    const ScratchOf<TapRun> memory(std::ssize(row.inputs) * row.horizontal.size / kRun);
    const int64_t input_step = row.pixel_stride * (kRun == 1 ? row.horizontal.stride : 1);
    const int64_t weight_step = row.weights.stride;
    for (int64_t x = row.columns.begin; x < row.columns.end; x += kDepthwisePixels) {
      const int64_t count = std::min(kDepthwisePixels, row.columns.end - x);
      const std::span<const TapRun> runs = list_runs(row, {x, x + count}, memory.data());
      const Rows residual = row.residual.from(x - row.columns.begin, 0);
      const MutableRows output = row.output.from(x - row.columns.begin, 0);
      for_each_vector(row.channels, [&](int64_t channel, auto lanes) {
        PixelSums sums;
        const Vector bias = row.bias != nullptr ? lanes.load(row.bias + channel) : zero();
        CLEAVE_UNROLL
        for (Vector& sum : sums) sum = bias;
        for (const TapRun& run : runs)
          add(sums, {run.weights + channel, weight_step}, {run.first_input + channel, input_step}, run.inside, lanes);
        finish(sums, count, residual.from(0, channel), row.bounds, {output.data + channel, output.stride}, lanes);
      });
    }
  }

 private:
  static constexpr int64_t kInputs = (kDepthwisePixels - 1) * kStride + kRun;

  static HWY_NOINLINE std::span<const TapRun> list_runs(const DepthwiseRow& row, Range pixels, TapRun* runs) {
    const Window& window = row.horizontal;
    const Window inputs{.size = (pixels.size() - 1) * kStride + kRun, .dilation = kRun == 1 ? window.stride : 1};
    size_t count = 0;
    for (int64_t y = 0; y < std::ssize(row.inputs); ++y) {
      for (int64_t tap = 0; tap < window.size && row.inputs[y] != nullptr; tap += kRun) {
        const int64_t left = window.position(pixels.begin, tap) - row.input_columns.begin;
        const Range inside = inputs.taps_within(left, 0, row.input_columns.size());
        runs[count++] = {row.weights.row(y * window.size + tap), row.inputs[y] + left * row.pixel_stride,
                         (1U << inside.end) - (1U << inside.begin)};
      }
    }
    return {runs, count};
  }

  template <class Lanes>
  static HWY_INLINE void add(PixelSums& sums, Rows weights, Rows inputs, uint32_t inside, Lanes lanes) {
    std::array<Vector, kRun> taps;
    CLEAVE_UNROLL
    for (int64_t tap = 0; tap < kRun; ++tap, advance(weights.data, weights.stride))
      taps[tap] = lanes.load(weights.data);
#pragma GCC unroll 24
    for (int64_t i = 0; i < kInputs; ++i, advance(inputs.data, inputs.stride)) {
      if (HWY_UNLIKELY((inside & 1U << i) == 0)) continue;
      const Vector x = lanes.load(inputs.data);
      CLEAVE_UNROLL
      for (int64_t pixel = 0; pixel < kDepthwisePixels; ++pixel) {
        const int64_t tap = i - pixel * kStride;
        if (tap >= 0 && tap < kRun) sums[pixel] = hn::MulAdd(taps[tap], x, sums[pixel]);
      }
    }
  }

  template <class Lanes>
  static HWY_INLINE void finish(PixelSums& sums, int64_t count, Rows residual, const Bounds& bounds, MutableRows output,
                                Lanes lanes) {
    if (residual.data != nullptr) {
      CLEAVE_UNROLL
      for (int64_t pixel = 0; pixel < kDepthwisePixels; ++pixel, advance(residual.data, residual.stride)) {
        if (pixel < count) sums[pixel] = hn::Add(sums[pixel], lanes.load(residual.data));
      }
    }
    const Vector low = splat(bounds.low);
    const Vector high = splat(bounds.high);
    CLEAVE_UNROLL
    for (int64_t pixel = 0; pixel < kDepthwisePixels; ++pixel, advance(output.data, output.stride)) {
      if (pixel == count) break;
      lanes.store(at_most(at_least(sums[pixel], low), high), output.data);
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
  if (has_runs(3, 1)) return RunsOfTaps<3, 1>::convolve(row);
  if (has_runs(3, 2)) return RunsOfTaps<3, 2>::convolve(row);
  RunsOfTaps<1, 1>::convolve(row);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
