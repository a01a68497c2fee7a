// Pooling and nearest-neighbour upsampling.
#include <limits>

#include "kernels/scratch.h"
#include "kernels/simd/vector.h"
#include "operators/resampling/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

template <bool kIsMax>
constexpr float kNeutral = kIsMax ? -std::numeric_limits<float>::infinity() : 0;

template <bool kIsMax>
HWY_INLINE Vector combine(Vector total, Vector value) {
  return kIsMax ? hn::IfThenElse(hn::IsNaN(value), value, at_least(total, value)) : hn::Add(total, value);
}

// What a sum is divided by, along one axis.
HWY_INLINE int64_t counted_taps(const Pooling& work, const Window& window, int64_t output, int64_t size) {
  if (work.kind != Pooling::kAverageWithPadding) return window.taps_within(output, 0, size).size();
  return window.taps_within(output, -window.pad_before, size + window.pad_after).size();
}

// Some pixels and channels of a row of the output, which is numbered through the batch. Taps outside the input are
// skipped.
template <bool kIsMax>
HWY_FLATTEN void pool_run(const Pooling& work, int64_t row, Range pixels, Range channels) {
  const Images input = work.input;
  const Window horizontal = work.horizontal;
  const int64_t y = row % work.vertical.outputs;
  const Range rows = work.vertical.taps_within(y, 0, input.height);
  const int64_t counted_rows = counted_taps(work, work.vertical, y, input.height);
  const float* corner =
      input.pixel(row / work.vertical.outputs, work.vertical.position(y, rows.begin), 0) + channels.begin;
  const int64_t row_step = work.vertical.dilation * input.width * input.channels;
  const int64_t column_step = horizontal.dilation * input.channels;
  for (int64_t x = pixels.begin; x < pixels.end; ++x) {
    const Range columns = horizontal.taps_within(x, 0, input.width);
    const float* first = corner + horizontal.position(x, columns.begin) * input.channels;
    float* output = work.output + (row * horizontal.outputs + x) * input.channels + channels.begin;
    const int64_t count = kIsMax ? 1 : counted_rows * counted_taps(work, horizontal, x, input.width);
    for_each_vector(channels.size(), [&](int64_t i, auto lanes) {
      // Each row is reduced by itself first, which keeps the rounding error of a large window's sum small.
      Vector total = splat(kNeutral<kIsMax>);
      for (int64_t tap_y = 0; tap_y < rows.size() && columns.size() > 0; ++tap_y) {
        const float* from = first + tap_y * row_step + i;
        Vector part = lanes.load(from);
        for (int64_t tap = 1; tap < columns.size(); ++tap)
          part = combine<kIsMax>(part, lanes.load(from + tap * column_step));
        total = combine<kIsMax>(total, part);
      }
      lanes.store(kIsMax ? total : hn::Div(total, splat(static_cast<float>(count))), output + i);
    });
  }
}

// The same for a square window that lies inside the image for all those pixels. With its size known, the loops over the
// taps cost nothing.
template <bool kIsMax, int64_t kSide>
HWY_FLATTEN void pool_squares(const Pooling& work, int64_t row, Range pixels, Range channels) {
  const Images input = work.input;
  const int64_t top = work.vertical.position(row % work.vertical.outputs, 0);
  const float* from = input.pixel(row / work.vertical.outputs, top, work.horizontal.position(pixels.begin, 0));
  float* output = work.output + (row * work.horizontal.outputs + pixels.begin) * input.channels;
  const int64_t pixel_step = work.horizontal.stride * input.channels;
  for (int64_t x = 0; x < pixels.size(); ++x, from += pixel_step, output += input.channels) {
    for_each_vector(channels.size(), [&](int64_t i, auto lanes) {
      Vector total = splat(kNeutral<kIsMax>);
      CLEAVE_UNROLL
      for (int64_t tap_y = 0; tap_y < kSide; ++tap_y) {
        const float* first = from + tap_y * input.width * input.channels + channels.begin + i;
        Vector part = lanes.load(first);
        CLEAVE_UNROLL
        for (int64_t tap = 1; tap < kSide; ++tap)
          part = combine<kIsMax>(part, lanes.load(first + tap * input.channels));
        total = kIsMax && tap_y == 0 ? part : combine<kIsMax>(total, part);
      }
      lanes.store(kIsMax ? total : hn::Div(total, splat(kSide * kSide)), output + channels.begin + i);
    });
  }
}

// Most pools have such a window.
bool has_small_squares(const Pooling& work) {
  const int64_t side = work.vertical.size;
  return (side == 2 || side == 3) && work.horizontal.size == side && work.vertical.dilation == 1 &&
         work.horizontal.dilation == 1;
}

template <bool kIsMax>
void pool_pixels(const Pooling& work, int64_t row, Range pixels, Range channels) {
  const int64_t side = work.vertical.size;
  if (!has_small_squares(work) ||
      work.vertical.taps_within(row % work.vertical.outputs, 0, work.input.height).size() < side)
    return pool_run<kIsMax>(work, row, pixels, channels);
  Range inside = pixels;
  while (inside.size() > 0 && work.horizontal.position(inside.begin, 0) < 0) ++inside.begin;
  while (inside.size() > 0 && work.horizontal.position(inside.end - 1, side) > work.input.width) --inside.end;
  if (pixels.begin < inside.begin) pool_run<kIsMax>(work, row, {pixels.begin, inside.begin}, channels);
  if (inside.size() > 0) (side == 2 ? pool_squares<kIsMax, 2> : pool_squares<kIsMax, 3>)(work, row, inside, channels);
  if (inside.end < pixels.end) pool_run<kIsMax>(work, row, {inside.end, pixels.end}, channels);
}

// Combines so many taps for each of `count` floats. `to` may be the first tap.
template <bool kIsMax>
HWY_INLINE void combine_taps(Rows from, int64_t taps, int64_t count, float* to) {
  for_each_vector(count, [&](int64_t i, auto lanes) {
    Vector total = lanes.load(from.data + i);
    for (int64_t tap = 1; tap < taps; ++tap) total = combine<kIsMax>(total, lanes.load(from.row(tap) + i));
    lanes.store(total, to + i);
  });
}

// Turns the sums of some pixels into averages. Only those at the ends have divisors of their own.
HWY_INLINE void divide_sums(const Pooling& work, int64_t y, Range pixels, float* sums) {
  const int64_t channels = work.input.channels;
  const int64_t rows = counted_taps(work, work.vertical, y, work.input.height);
  const auto columns_at = [&](int64_t x) { return counted_taps(work, work.horizontal, x, work.input.width); };
  const auto divide = [&](Range some, int64_t columns) {
    float* first = sums + (some.begin - pixels.begin) * channels;
    const Vector divisor = splat(static_cast<float>(rows * columns));
    for_each_vector(some.size() * channels,
                    [&](int64_t i, auto lanes) { lanes.store(hn::Div(lanes.load(first + i), divisor), first + i); });
  };
  Range whole = pixels;
  for (; whole.size() > 0 && columns_at(whole.begin) < work.horizontal.size; ++whole.begin)
    divide({whole.begin, whole.begin + 1}, columns_at(whole.begin));
  for (; whole.size() > 0 && columns_at(whole.end - 1) < work.horizontal.size; --whole.end)
    divide({whole.end - 1, whole.end}, columns_at(whole.end - 1));
  divide(whole, work.horizontal.size);
}

// Pools down the columns and then along the row. Both passes take the pixels and their channels as one run of floats,
// so the vectors are full however few the channels are. The second pass ignores the stride.
template <bool kIsMax>
HWY_FLATTEN void pool_separably(const Pooling& work, int64_t row, Range pixels) {
  const Images input = work.input;
  const Window horizontal = work.horizontal;
  const int64_t channels = input.channels;
  const int64_t y = row % work.vertical.outputs;
  const Range rows = work.vertical.taps_within(y, 0, input.height);
  const Range read = horizontal.positions(pixels);
  const int64_t first = std::clamp<int64_t>(0, read.begin, read.end);
  const Range inside{first, rows.size() > 0 ? std::clamp(input.width, first, read.end) : first};

  const Scratch columns(read.size() * channels);
  const auto column = [&](int64_t x) { return columns.data() + (x - read.begin) * channels; };
  std::fill(column(read.begin), column(inside.begin), kNeutral<kIsMax>);
  std::fill(column(inside.end), column(read.end), kNeutral<kIsMax>);
  if (inside.size() > 0) {
    const Rows taps{input.pixel(row / work.vertical.outputs, work.vertical.position(y, rows.begin), inside.begin),
                    work.vertical.dilation * input.width * channels};
    combine_taps<kIsMax>(taps, rows.size(), inside.size() * channels, column(inside.begin));
  }

  float* output = work.output + (row * horizontal.outputs + pixels.begin) * channels;
  const int64_t step = horizontal.stride * channels;
  combine_taps<kIsMax>({columns.data(), horizontal.dilation * channels}, horizontal.size,
                       (pixels.size() - 1) * step + channels, horizontal.stride == 1 ? output : columns.data());
  for (int64_t channel = 0; horizontal.stride > 1 && channel < channels; ++channel) {
    for (int64_t x = 0; x < pixels.size(); ++x) output[x * channels + channel] = columns.data()[x * step + channel];
  }
  if (!kIsMax) divide_sums(work, y, pixels, output);
}

// It gains where windows overlap along both axes, or where a pixel would not fill a vector.
bool suits_two_passes(const Pooling& work) {
  constexpr int64_t kWidestWindow = 256;
  const Window& across = work.horizontal;
  if (across.reach(1) > kWidestWindow || across.outputs == 1) return false;
  constexpr int64_t kFewestChannelsForSquares = 3;
  if (has_small_squares(work) && across.stride > 1 && work.input.channels >= kFewestChannelsForSquares) return false;
  if (work.input.channels < kLanes) return across.stride * work.input.channels <= 2 * kLanes;
  return across.stride == 1 && across.size > 1 && work.vertical.size > 1;
}

void pool_in_two_passes(const Pooling& work, const Threads& threads) {
  constexpr int64_t kFloatsOfARun = 4096;
  const Window& across = work.horizontal;
  const int64_t step = across.stride * work.input.channels;
  const int64_t runs = ceil_div(across.outputs, std::max(kFloatsOfARun / step, 4 * across.reach(1)));
  const int64_t cycles = 3 * (work.vertical.size + across.size) * across.outputs / runs * step / kLanes;
  const auto pool_part = work.kind == Pooling::kMax ? pool_separably<true> : pool_separably<false>;
  threads.for_ranges(work.input.batch * work.vertical.outputs * runs, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      pool_part(work, item / runs, part_of(across.outputs, runs, item % runs));
  });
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

void pool(const Pooling& given, const Threads& threads) {
  const Pooling work = with_a_column_as_a_row(given);
  const Images& input = work.input;
  if (work.kind != Pooling::kMax && covers(work.vertical, input.height) && covers(work.horizontal, input.width)) {
    const int64_t pixels = input.height * input.width;
    sum_pixels(input.data, input.batch, pixels, input.channels, work.output, threads);
    for_each_vector(input.batch * input.channels, [&](int64_t i, auto lanes) {
      lanes.store(hn::Div(lanes.load(work.output + i), splat(static_cast<float>(pixels))), work.output + i);
    });
    return;
  }
  if (suits_two_passes(work)) return pool_in_two_passes(work, threads);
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
      (work.kind == Pooling::kMax ? pool_pixels<true>
                                  : pool_pixels<false>)(work, item / slabs / runs,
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
