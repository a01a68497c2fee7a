// Shares out the rows of a depthwise convolution.
#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/depthwise.h"
#include "kernels/simd/program.h"
#include "operators/convolution/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// `part` says where the inputs and the weights of these channels lie. Rows are numbered through the batch.
void convolve_into_output(const DepthwiseConvolution& work, DepthwiseRow part, int64_t row, Range columns,
                          Range channels) {
  const int64_t first_pixel = row * work.horizontal.outputs + columns.begin;
  const Epilogue& epilogue = work.epilogue;
  part.input_columns = {0, work.input.width};
  part.horizontal = work.horizontal;
  part.columns = columns;
  part.channels = channels.size();
  part.bias = epilogue.bias != nullptr ? epilogue.bias + channels.begin : nullptr;
  part.residual = Rows{epilogue.residual, work.input.channels}.from(first_pixel, channels.begin);
  part.bounds = epilogue.bounds;
  part.output = MutableRows{work.output, work.input.channels}.from(first_pixel, channels.begin);
  convolve_row(part);
  run_program(epilogue.program, {part.output, {first_pixel, first_pixel + columns.size()}, channels});
}

void convolve_part_of_row(const DepthwiseConvolution& work, int64_t row, Range columns) {
  const Images& input = work.input;
  const int64_t plane = row / work.vertical.outputs;
  const int64_t first_image = plane / work.depth.outputs * work.planes;
  const int64_t window_rows = work.depth.size * work.vertical.size;
  const ScratchOf<const float*> inputs(window_rows);
  for (int64_t tap_z = 0; tap_z < work.depth.size; ++tap_z) {
    const int64_t z = work.depth.position(plane % work.depth.outputs, tap_z);
    for (int64_t tap_y = 0; tap_y < work.vertical.size; ++tap_y) {
      const int64_t y = work.vertical.position(row % work.vertical.outputs, tap_y);
      const bool is_inside = z >= 0 && z < work.planes && y >= 0 && y < input.height;
      inputs.data()[tap_z * work.vertical.size + tap_y] = is_inside ? input.pixel(first_image + z, y, 0) : nullptr;
    }
  }
  const DepthwiseRow operands{.inputs = std::span(inputs.data(), window_rows),
                              .pixel_stride = input.channels,
                              .weights = {work.weights, input.channels}};
  convolve_into_output(work, operands, row, columns, {0, input.channels});
}

constexpr int64_t kSlabChannels = 2 * kLineFloats;
// With fewer, most of the rows that a band copies would be its neighbours' too.
constexpr int64_t kFewestBandRows = 8;

// A large window over pixels that lie so far apart would be fetched from the level 2 cache again and again.
bool needs_slabs(const DepthwiseConvolution& work) {
  constexpr int64_t kFewestTaps = 25;
  const bool is_planar = work.planes == 1 && work.depth.reads_each_input_once();
  const bool fits =
      work.vertical.reach(kFewestBandRows) * work.input.width * kSlabChannels <= machine().level2_floats() / 2;
  return is_planar && fits && work.input.channels % kCrowdingStride == 0 &&
         work.vertical.size * work.horizontal.size >= kFewestTaps;
}

// Copies kSlabChannels of the pixels and the weights together, and convolves some rows of one image from there.
HWY_FLATTEN void convolve_slab(const DepthwiseConvolution& work, int64_t image, Range rows, int64_t channel) {
  const Images& input = work.input;
  const auto copy_slab = [&](const float* from, int64_t count, float* to) {
    for (int64_t i = 0; i < count; ++i)
      copy_floats(from + i * input.channels + channel, kSlabChannels, to + i * kSlabChannels);
  };
  const int64_t taps = work.vertical.size * work.horizontal.size;
  const Scratch weights(taps * kSlabChannels);
  copy_slab(work.weights, taps, weights.data());
  const Range read = work.vertical.positions(rows);
  const Scratch memory(read.size() * input.width * kSlabChannels);
  const MutableRows pixels{memory.data(), input.width * kSlabChannels};
  for (int64_t y = std::max<int64_t>(read.begin, 0); y < std::min(read.end, input.height); ++y)
    copy_slab(input.pixel(image, y, 0), input.width, pixels.row(y - read.begin));

  const ScratchOf<const float*> inputs(work.vertical.size);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t tap = 0; tap < work.vertical.size; ++tap) {
      const int64_t y = work.vertical.position(row, tap);
      inputs.data()[tap] = y >= 0 && y < input.height ? pixels.row(y - read.begin) : nullptr;
    }
    const DepthwiseRow operands{.inputs = std::span(inputs.data(), work.vertical.size),
                                .pixel_stride = kSlabChannels,
                                .weights = {weights.data(), kSlabChannels}};
    convolve_into_output(work, operands, image * work.vertical.outputs + row, {0, work.horizontal.outputs},
                         {channel, channel + kSlabChannels});
  }
}

void convolve_slabs(const DepthwiseConvolution& work, const Threads& threads) {
  const int64_t height = work.vertical.outputs;
  const int64_t fitting =
      machine().level2_floats() / 4 / (std::max<int64_t>(work.input.width, 1) * kSlabChannels) / work.vertical.stride;
  const int64_t bands = ceil_div(height, std::max(fitting, kFewestBandRows));
  const int64_t slabs = work.input.channels / kSlabChannels;
  const int64_t taps = work.vertical.size * work.horizontal.size;
  const int64_t cycles = height / bands * work.horizontal.outputs * taps * kSlabChannels / kLanes / 2;
  threads.for_ranges(work.volumes * bands * slabs, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      convolve_slab(work, item / slabs / bands, part_of(height, bands, item / slabs % bands),
                    item % slabs * kSlabChannels);
  });
}

}  // namespace

void convolve_depthwise(const DepthwiseConvolution& given, const Threads& threads) {
  const DepthwiseConvolution work = with_a_column_as_a_row(given);
  if (needs_slabs(work)) return convolve_slabs(work, threads);
  // Long rows are cut, so that a signal is shared out too, and the program finds its piece in the level 1 cache.
  constexpr int64_t kFloatsOfAPart = 4096;
  const int64_t width = work.horizontal.outputs;
  const int64_t channels = work.input.channels;
  const int64_t parts = ceil_div(width, round_up(ceil_div(kFloatsOfAPart, channels), kDepthwisePixels));
  const int64_t taps = work.depth.size * work.vertical.size * work.horizontal.size;
  const int64_t cycles = ceil_div(width, parts) * (taps + 4) * ceil_div(channels, kLanes);
  threads.for_ranges(work.volumes * work.depth.outputs * work.vertical.outputs * parts, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      convolve_part_of_row(work, item / parts, part_of(width, parts, item % parts, kDepthwisePixels));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
