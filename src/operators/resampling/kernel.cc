// Pooling and nearest-neighbour upsampling. Both are bound by memory.
#include <limits>

#include "kernels/simd/vector.h"
#include "operators/resampling/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Channels are split too, so that a global pool has work for several threads.
constexpr int64_t kChannelsPerItem = 256;

int64_t padded_tap_count(const Window& window, int64_t output, int64_t input_size) {
  return window.taps_within(output, -window.pad_before, input_size + window.pad_after).size();
}

// Taps outside the input are skipped.
HWY_FLATTEN void pool_pixel(const Pooling& work, int64_t pixel, Range channels) {
  const Images& input = work.input;
  const int64_t x = pixel % work.horizontal.outputs;
  const int64_t y = pixel / work.horizontal.outputs % work.vertical.outputs;
  const int64_t image = pixel / work.horizontal.outputs / work.vertical.outputs;
  const Range rows = work.vertical.taps_within(y, 0, input.height);
  const Range columns = work.horizontal.taps_within(x, 0, input.width);
  const int64_t step = work.horizontal.dilation * input.channels;
  float* output = work.output + pixel * input.channels + channels.begin;

  // Each row is reduced by itself first, which keeps the rounding error of a large window's sum small.
  const auto reduce = [&](float start, const auto& combine, float divisor) {
    for_each_vector(channels.size(), [&](int64_t i, auto lanes) {
      Vector total = splat(start);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const float* first =
            input.pixel(image, work.vertical.position(y, row), work.horizontal.position(x, columns.begin));
        Vector part = splat(start);
        for (int64_t tap = 0; tap < columns.size(); ++tap)
          part = combine(part, lanes.load(first + tap * step + channels.begin + i));
        total = combine(total, part);
      }
      lanes.store(divisor == 1 ? total : hn::Div(total, splat(divisor)), output + i);
    });
  };
  if (work.kind == Pooling::kMax) {
    const auto larger = [](Vector best, Vector value) {
      return hn::IfThenElse(hn::IsNaN(value), value, at_least(best, value));
    };
    reduce(-std::numeric_limits<float>::infinity(), larger, 1);
    return;
  }
  const int64_t count = work.kind == Pooling::kAverage ? rows.size() * columns.size()
                                                       : padded_tap_count(work.vertical, y, input.height) *
                                                             padded_tap_count(work.horizontal, x, input.width);
  reduce(0, [](Vector sum, Vector value) { return hn::Add(sum, value); }, static_cast<float>(count));
}

}  // namespace

void pool(const Pooling& work, const Threads& threads) {
  const int64_t channels = work.input.channels;
  const int64_t parts = ceil_div(channels, kChannelsPerItem);
  const int64_t pixels = work.input.batch * work.vertical.outputs * work.horizontal.outputs;
  const int64_t taps =
      std::min(work.vertical.size, work.input.height) * std::min(work.horizontal.size, work.input.width);
  threads.for_ranges(pixels * parts, 2 * taps * ceil_div(channels / parts, kLanes), [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      pool_pixel(work, item / parts, part_of(channels, parts, item % parts, kLineFloats));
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
