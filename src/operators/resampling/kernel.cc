// Pooling and nearest-neighbour upsampling. Both are bound by memory.
#include <limits>

#include "kernels/scratch.h"
#include "kernels/simd/vector.h"
#include "operators/resampling/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The taps whose positions lie from `low` up to `high`. Away from the edges that takes no division.
HWY_INLINE Range taps_between(const Window& window, int64_t output, int64_t low, int64_t high) {
  const bool is_inside = window.position(output, 0) >= low && window.position(output, window.size - 1) < high;
  return is_inside ? Range{0, window.size} : window.taps_within(output, low, high);
}

// What a sum is divided by, along one axis.
HWY_INLINE int64_t counted_taps(const Pooling& work, const Window& window, int64_t output, int64_t size) {
  if (work.kind != Pooling::kAverageWithPadding) return taps_between(window, output, 0, size).size();
  return taps_between(window, output, -window.pad_before, size + window.pad_after).size();
}

// Some pixels and channels of a row of the output, which is numbered through the batch. Taps outside the input are
// skipped.
template <bool kIsMax>
HWY_FLATTEN void pool_run(const Pooling& work, int64_t row, Range pixels, Range channels) {
  const Images input = work.input;
  const Window horizontal = work.horizontal;
  const int64_t y = row % work.vertical.outputs;
  const Range rows = taps_between(work.vertical, y, 0, input.height);
  const int64_t counted_rows = counted_taps(work, work.vertical, y, input.height);
  const float* corner =
      input.pixel(row / work.vertical.outputs, work.vertical.position(y, rows.begin), 0) + channels.begin;
  const int64_t row_step = work.vertical.dilation * input.width * input.channels;
  const int64_t column_step = horizontal.dilation * input.channels;
  const Vector start = splat(kIsMax ? -std::numeric_limits<float>::infinity() : 0);
  const auto combine = [](Vector total, Vector value) {
    return kIsMax ? hn::IfThenElse(hn::IsNaN(value), value, at_least(total, value)) : hn::Add(total, value);
  };
  for (int64_t x = pixels.begin; x < pixels.end; ++x) {
    const Range columns = taps_between(horizontal, x, 0, input.width);
    const float* first = corner + horizontal.position(x, columns.begin) * input.channels;
    float* output = work.output + (row * horizontal.outputs + x) * input.channels + channels.begin;
    const int64_t count = kIsMax ? 1 : counted_rows * counted_taps(work, horizontal, x, input.width);
    for_each_vector(channels.size(), [&](int64_t i, auto lanes) {
      // Each row is reduced by itself first, which keeps the rounding error of a large window's sum small.
      Vector total = start;
      for (int64_t tap_y = 0; tap_y < rows.size() && columns.size() > 0; ++tap_y) {
        const float* from = first + tap_y * row_step + i;
        Vector part = lanes.load(from);
        for (int64_t tap = 1; tap < columns.size(); ++tap) part = combine(part, lanes.load(from + tap * column_step));
        total = combine(total, part);
      }
      lanes.store(kIsMax ? total : hn::Div(total, splat(static_cast<float>(count))), output + i);
    });
  }
}

// The sum of each image's pixels, as a tree of runs that fit the level 1 cache.
void sum_pixels(const float* from, int64_t batch, int64_t pixels, int64_t channels, float* to, const Threads& threads) {
  const int64_t run = std::clamp<int64_t>(4096 / channels, 64, 256);
  const int64_t runs = std::max<int64_t>(ceil_div(pixels, run), 1);
  const Scratch partial(runs > 1 ? batch * runs * channels : 0);
  float* sums = runs > 1 ? partial.data() : to;
  threads.for_ranges(batch * runs, 2 * run * ceil_div(channels, kLanes), [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      const Range rows = part_of(pixels, runs, item % runs);
      sum_rows(Rows{from, channels}.from(item / runs * pixels + rows.begin, 0), rows.size(), channels,
               sums + item * channels);
    }
  });
  if (runs > 1) sum_pixels(sums, batch, runs, channels, to, threads);
}

bool covers(const Window& window, int64_t size) {
  return window.size == size && window.dilation == 1 && window.pad_before == 0 && window.pad_after == 0;
}

}  // namespace

void pool(const Pooling& work, const Threads& threads) {
  const Images& input = work.input;
  if (work.kind != Pooling::kMax && covers(work.vertical, input.height) && covers(work.horizontal, input.width)) {
    const int64_t pixels = input.height * input.width;
    sum_pixels(input.data, input.batch, pixels, input.channels, work.output, threads);
    for_each_vector(input.batch * input.channels, [&](int64_t i, auto lanes) {
      lanes.store(hn::Div(lanes.load(work.output + i), splat(static_cast<float>(pixels))), work.output + i);
    });
    return;
  }
  // Rows and channels are cut too, so that a signal or a global pool has work for several threads.
  constexpr int64_t kMostPixels = 128;
  constexpr int64_t kMostChannels = 256;
  const int64_t width = work.horizontal.outputs;
  const int64_t runs = ceil_div(width, kMostPixels);
  const int64_t slabs = ceil_div(input.channels, kMostChannels);
  const int64_t taps = std::min(work.vertical.size, input.height) * std::min(work.horizontal.size, input.width);
  const int64_t cycles = 2 * taps * ceil_div(width, runs) * ceil_div(input.channels / slabs, kLanes);
  threads.for_ranges(input.batch * work.vertical.outputs * runs * slabs, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      (work.kind == Pooling::kMax ? pool_run<true>
                                  : pool_run<false>)(work, item / slabs / runs,
                                                     part_of(width, runs, item / slabs % runs),
                                                     part_of(input.channels, slabs, item % slabs, kLineFloats));
    }
  });
}

void upsample(const Upsampling& work, const Threads& threads) {
  const Images& input = work.input;
  const int64_t row_floats = input.width * work.horizontal_factor * input.channels;
  threads.for_ranges(input.batch * input.height * work.vertical_factor, row_floats / 2, [&](Range rows) {
    float* to = work.output + rows.begin * row_floats;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t x = 0; x < input.width; ++x) {
        const float* from = input.pixel(0, row / work.vertical_factor, x);
        for (int64_t copy = 0; copy < work.horizontal_factor; ++copy, to += input.channels)
          copy_floats(from, input.channels, to);
      }
    }
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
