// One copy, in runs that are still in the level 1 cache for the epilogue.
#include "operators/pixel_shuffle/kernel.h"

#include "kernels/simd/program.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Rows are numbered through the batch.
HWY_FLATTEN void shuffle_run(const PixelShuffle& work, int64_t channels, int64_t row, Range columns) {
  const int64_t factor = work.horizontal.factor;
  const int64_t y = row % work.vertical.outputs + work.vertical.crop;
  const int64_t left = columns.begin + work.horizontal.crop;
  const int64_t plane = row / work.vertical.outputs;
  const int64_t z = plane % work.depth.outputs + work.depth.crop;
  const int64_t image = plane / work.depth.outputs * work.planes + z / work.depth.factor;
  const int64_t row_of_block = z % work.depth.factor * work.vertical.factor + y % work.vertical.factor;
  const float* from =
      work.input.pixel(image, y / work.vertical.factor, left / factor) + row_of_block * factor * channels;
  const Range outputs{row * work.horizontal.outputs + columns.begin, row * work.horizontal.outputs + columns.end};
  int64_t phase = left % factor;
  for (int64_t pixel = outputs.begin; pixel < outputs.end; from += work.input.channels, phase = 0) {
    const int64_t count = std::min(factor - phase, outputs.end - pixel);
    const float* run = from + phase * channels;
    float* to = work.output + pixel * channels;
    if (count * channels >= kLanes) {
      copy_floats(run, count * channels, to);
    } else {
      for (int64_t i = 0; i < count * channels; ++i) to[i] = run[i];
    }
    pixel += count;
  }
  run_epilogue(work.epilogue, work.output, outputs, channels);
}

}  // namespace

void shuffle_pixels(const PixelShuffle& work, const Threads& threads) {
  constexpr int64_t kFloatsOfARun = 4096;
  const int64_t channels = work.input.channels / work.depth.factor / work.vertical.factor / work.horizontal.factor;
  const int64_t width = work.horizontal.outputs;
  const int64_t runs = std::min(ceil_div(width * channels, kFloatsOfARun), width);
  const int64_t rows = work.input.batch / work.planes * work.depth.outputs * work.vertical.outputs;
  threads.for_ranges(rows * runs, width / runs * (2 + channels / 2), [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      shuffle_run(work, channels, item / runs, part_of(width, runs, item % runs));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
