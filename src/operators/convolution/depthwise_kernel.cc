// Shares out the rows of a depthwise convolution.
#include "kernels/scratch.h"
#include "kernels/simd/depthwise.h"
#include "kernels/simd/program.h"
#include "operators/convolution/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Rows are numbered through the batch.
void convolve_part_of_row(const DepthwiseConvolution& work, int64_t row, Range columns) {
  const Images& input = work.input;
  const ScratchOf<const float*> inputs(work.vertical.size);
  for (int64_t tap = 0; tap < work.vertical.size; ++tap) {
    const int64_t y = work.vertical.position(row % work.vertical.outputs, tap);
    inputs.data()[tap] = y >= 0 && y < input.height ? input.pixel(row / work.vertical.outputs, y, 0) : nullptr;
  }
  const int64_t first_pixel = row * work.horizontal.outputs + columns.begin;
  const MutableRows output = MutableRows{work.output, input.channels}.from(first_pixel, 0);
  convolve_row({.inputs = std::span(inputs.data(), work.vertical.size),
                .input_columns = {0, input.width},
                .pixel_stride = input.channels,
                .horizontal = work.horizontal,
                .columns = columns,
                .channels = input.channels,
                .weights = {work.weights, input.channels},
                .bias = work.epilogue.bias,
                .residual = Rows{work.epilogue.residual, input.channels}.from(first_pixel, 0),
                .bounds = work.epilogue.bounds,
                .output = output});
  run_program(work.epilogue.program, {output, {first_pixel, first_pixel + columns.size()}, {0, input.channels}});
}

}  // namespace

void convolve_depthwise(const DepthwiseConvolution& work, const Threads& threads) {
  // Long rows are cut, so that a signal is shared out too, and the program finds its piece in the level 1 cache.
  constexpr int64_t kFloatsOfAPart = 4096;
  const int64_t width = work.horizontal.outputs;
  const int64_t channels = work.input.channels;
  const int64_t parts = ceil_div(width, round_up(ceil_div(kFloatsOfAPart, channels), kDepthwisePixels));
  const int64_t taps = work.vertical.size * work.horizontal.size;
  const int64_t cycles = ceil_div(width, parts) * (taps + 4) * ceil_div(channels, kLanes);
  threads.for_ranges(work.input.batch * work.vertical.outputs * parts, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      convolve_part_of_row(work, item / parts, part_of(width, parts, item % parts, kDepthwisePixels));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
