// One copy, in pieces whose output stays in the level 1 cache until all the taps have been written.
#include "operators/unfold_depth/kernel.h"

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Planes are numbered through the batch.
HWY_FLATTEN void unfold_piece(const DepthUnfolding& work, int64_t plane, Range pixels) {
  const int64_t channels = work.input.channels;
  MutableRows to = MutableRows{work.output, std::ssize(work.taps) * channels}.from(
      (plane - work.planes.begin) * work.input.width + pixels.begin, 0);
  for (const int64_t tap : work.taps) {
    const int64_t depth = work.window.position(plane % work.window.outputs, tap);
    if (depth < 0 || depth >= work.input.height) {
      for (int64_t i = 0; i < pixels.size(); ++i) std::fill_n(to.row(i), channels, 0.0F);
    } else if (const Rows from{work.input.pixel(plane / work.window.outputs, depth, pixels.begin), channels};
               channels >= kLanes) {
      for (int64_t i = 0; i < pixels.size(); ++i) copy_floats(from.row(i), channels, to.row(i));
    } else {
      for (int64_t channel = 0; channel < channels; ++channel) {
        for (int64_t i = 0; i < pixels.size(); ++i) to.row(i)[channel] = from.row(i)[channel];
      }
    }
    to.data += channels;
  }
}

}  // namespace

void unfold_depth(const DepthUnfolding& work, const Threads& threads) {
  constexpr int64_t kFloatsOfAPiece = 4096;
  const int64_t pixels = work.input.width;
  const int64_t floats = pixels * std::ssize(work.taps) * work.input.channels;
  const int64_t pieces = std::min(ceil_div(floats, kFloatsOfAPiece), pixels);
  const int64_t planes = work.planes.size();
  // A piece goes through the planes, so that the taps of the next one find most of their inputs in the cache.
  threads.for_ranges(pieces * planes, floats / pieces / 2, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item)
      unfold_piece(work, work.planes.begin + item % planes, part_of(pixels, pieces, item / planes));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
