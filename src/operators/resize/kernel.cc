// A row of the output first mixes the rows of the input above and below it, and then the pixels of that mix.
#include "operators/resize/kernel.h"

#include <utility>

#include "kernels/scratch.h"
#include "kernels/simd/program.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// to = the sum of the rows of `from` that one output of the filter reads, less `first`.
HWY_INLINE void mix(const AxisFilter& filter, int64_t output, Rows from, int64_t first, int64_t count, float* to) {
  const int64_t* positions = filter.positions + output * filter.taps;
  const float* weights = filter.weights + output * filter.taps;
  if (filter.taps == 1) return copy_floats(from.row(positions[0] - first), count, to);
  for_each_vector(count, [&](int64_t i, auto lanes) {
    Vector sum = zero();
    for (int64_t tap = 0; tap < filter.taps; ++tap)
      sum = mul_add(weights[tap], lanes.load(from.row(positions[tap] - first) + i), sum);
    lanes.store(sum, to + i);
  });
}

// Rows are numbered through the batch.
HWY_FLATTEN void resample_run(const Resampling& work, int64_t row, Range columns) {
  const Images& input = work.input;
  const AxisFilter& across = work.horizontal;
  const int64_t channels = input.channels;
  const int64_t y = row % work.vertical.outputs;
  const auto [least, greatest] =
      std::ranges::minmax(std::span(across.positions + columns.begin * across.taps, columns.size() * across.taps));
  const Rows image{input.pixel(row / work.vertical.outputs, 0, least), input.width * channels};

  const bool mixes_rows = work.vertical.taps > 1;
  const int64_t floats = (greatest - least + 1) * channels;
  const Scratch mixed(mixes_rows ? floats : 0);
  if (mixes_rows) mix(work.vertical, y, image, 0, floats, mixed.data());
  const Rows pixels{mixes_rows ? mixed.data() : image.row(work.vertical.positions[y]), channels};

  const Range outputs{row * across.outputs + columns.begin, row * across.outputs + columns.end};
  float* to = work.output + outputs.begin * channels;
  for (int64_t x = columns.begin; x < columns.end; ++x)
    mix(across, x, pixels, least, channels, to + (x - columns.begin) * channels);
  run_epilogue(work.epilogue, work.output, outputs, channels);
}

HWY_INLINE void widen(const AxisFilter& filter, const float* from, float* to) {
  for (int64_t x = 0, entry = 0; x < filter.outputs; ++x) {
    float sum = -0.0F;
    for (int64_t tap = 0; tap < filter.taps; ++tap, ++entry)
      sum += filter.weights[entry] * from[filter.positions[entry]];
    to[x] = sum;
  }
}

// With one channel a pixel fills no vector. So each row of the input is first brought to the output's width, once for
// all the rows that read it. Rows are numbered through the batch.
HWY_FLATTEN void resample_planes(const Resampling& work, Range rows) {
  const AxisFilter& across = work.horizontal;
  const AxisFilter& down = work.vertical;
  const int64_t width = across.outputs;
  // The rows under one output follow each other, so they never share a place.
  const Scratch memory(down.taps * width);
  const MutableRows widened{memory.data(), width};
  const ScratchOf<int64_t> held(down.taps);
  const ScratchOf<int64_t> places(down.taps);
  std::fill_n(held.data(), down.taps, -1);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int64_t y = row % down.outputs;
    for (int64_t tap = 0; tap < down.taps; ++tap) {
      const int64_t source = row / down.outputs * work.input.height + down.positions[y * down.taps + tap];
      const int64_t place = places.data()[tap] = source % down.taps;
      if (std::exchange(held.data()[place], source) != source)
        widen(across, work.input.pixel(0, source, 0), widened.row(place));
    }
    mix({.taps = down.taps, .positions = places.data(), .weights = down.weights + y * down.taps}, 0, widened, 0, width,
        work.output + row * width);
    run_epilogue(work.epilogue, work.output, {row * width, (row + 1) * width}, 1);
  }
}

}  // namespace

void resample(const Resampling& work, const Threads& threads) {
  if (work.input.channels == 1) {
    return threads.for_ranges(work.input.batch * work.vertical.outputs, 2 * work.horizontal.outputs,
                              [&](Range rows) { resample_planes(work, rows); });
  }
  constexpr int64_t kFloatsOfARun = 4096;
  const int64_t width = work.horizontal.outputs;
  const int64_t runs = std::min(ceil_div(width * work.input.channels, kFloatsOfARun), width);
  const int64_t cycles = width / runs * ceil_div(work.input.channels, kLanes) * (6 + work.horizontal.taps);
  threads.for_ranges(work.input.batch * work.vertical.outputs * runs, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      resample_run(work, item / runs, part_of(width, runs, item % runs));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
