// Grouped convolution: a small product for each group, which reads the input in place through one table of pixels.
// A vector holds outputs of one group, so in a narrow group some lanes are idle.
#include <array>

#include "kernels/scratch.h"
#include "kernels/simd/program.h"
#include "operators/convolution/narrow_groups_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// A task's pixels share each group's weights while those are in the level 1 cache.
constexpr int64_t kBlockPixels = 72;

// One task: some output pixels, numbered through the batch. A tile has kVectors vectors of a group's outputs.
template <int64_t kVectors>
class PixelBlock {
 public:
  PixelBlock(const GroupedConvolution& work, Range pixels)
      : work_(work),
        pixels_(pixels),
        inputs_(work.input.channels / work.groups),
        outputs_(work.output_channels / work.groups),
        taps_(work.vertical.size * work.horizontal.size),
        padding_(work.input.channels),
        sources_(round_up(pixels.size(), kTilePixels) * taps_) {
    std::fill_n(padding_.data(), work.input.channels, 0.0F);
    std::fill_n(sources_.data(), round_up(pixels.size(), kTilePixels) * taps_, padding_.data());
    for (int64_t index = 0; index < pixels.size(); ++index) list_sources(index);
  }

  HWY_FLATTEN void run(Range groups) const {
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      if constexpr (kVectors == 1) {
        for_each_vector(outputs_, [&](int64_t column, auto lanes) { run_columns(group, column, lanes); });
      } else {
        for (int64_t column = 0; column < outputs_; column += kVectors * kLanes) run_columns(group, column, AllLanes());
      }
    }
    const Range columns{groups.begin * outputs_, groups.end * outputs_};
    run_program(work_.epilogue.program, {output().from(0, columns.begin), pixels_, columns});
  }

 private:
  // So many sums in flight hide the latency of a multiply-add, and their pointers fit the general registers.
  static constexpr int64_t kTilePixels = kVectors == 1 ? 8 : 6;
  using Sums = std::array<std::array<Vector, kVectors>, kTilePixels>;

  MutableRows output() const { return MutableRows{work_.output, work_.output_channels}.from(pixels_.begin, 0); }

  void list_sources(int64_t index) {
    const Images& input = work_.input;
    const int64_t pixel = pixels_.begin + index;
    const int64_t row = pixel / work_.horizontal.outputs;
    const int64_t image = row / work_.vertical.outputs;
    int64_t place = index / kTilePixels * taps_ * kTilePixels + index % kTilePixels;
    for (int64_t tap_y = 0; tap_y < work_.vertical.size; ++tap_y) {
      const int64_t y = work_.vertical.position(row % work_.vertical.outputs, tap_y);
      for (int64_t tap_x = 0; tap_x < work_.horizontal.size; ++tap_x, place += kTilePixels) {
        const int64_t x = work_.horizontal.position(pixel % work_.horizontal.outputs, tap_x);
        if (y >= 0 && y < input.height && x >= 0 && x < input.width) sources_.data()[place] = input.pixel(image, y, x);
      }
    }
  }

  template <class Lanes>
  HWY_INLINE void run_columns(int64_t group, int64_t column, Lanes lanes) const {
    const int64_t panel_floats = taps_ * inputs_ * kPanel;
    const float* weights = work_.weights + (group * ceil_div(outputs_, kPanel) + column / kPanel) * panel_floats;
    const Rows vectors{weights + column % kPanel, kLanes == kPanel ? panel_floats : kLanes};
    for (int64_t first = 0; first < pixels_.size(); first += kTilePixels)
      store_tile(sum_tile(first, group, vectors), first, group * outputs_ + column, lanes, work_.epilogue.bounds);
  }

  // Row v of `weights` is the tile's vector v.
  HWY_INLINE Sums sum_tile(int64_t first, int64_t group, Rows weights) const {
    Sums sums;
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kTilePixels * kVectors; ++i) sums[i / kVectors][i % kVectors] = zero();
    const float* const* sources = sources_.data() + first * taps_;
    const Range channels{group * inputs_, (group + 1) * inputs_};
    for (int64_t tap = 0; tap < taps_; ++tap, sources += kTilePixels) {
      // A group reads a little of each pixel, which the hardware does not see as a stream.
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kTilePixels; ++i) prefetch(sources[i] + channels.end + inputs_ - 1);
      for (int64_t channel = channels.begin; channel < channels.end; ++channel, weights.data += kPanel) {
        std::array<Vector, kVectors> line;
        CLEAVE_UNROLL
        for (int64_t v = 0; v < kVectors; ++v) line[v] = load(weights.row(v));
        CLEAVE_UNROLL
        for (int64_t i = 0; i < kTilePixels; ++i) {
          const Vector x = splat(sources[i][channel]);
          CLEAVE_UNROLL
          for (int64_t v = 0; v < kVectors; ++v) sums[i][v] = hn::MulAdd(x, line[v], sums[i][v]);
        }
      }
    }
    return sums;
  }

  template <class Lanes>
  HWY_INLINE void store_tile(const Sums& sums, int64_t first, int64_t channel, Lanes lanes, Bounds bounds) const {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v, channel += kLanes) {
      const Vector bias = work_.epilogue.bias != nullptr ? lanes.load(work_.epilogue.bias + channel) : zero();
      const Rows residual = Rows{work_.epilogue.residual, work_.output_channels}.from(pixels_.begin + first, channel);
      const MutableRows results = output().from(first, channel);
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kTilePixels; ++i) {
        if (first + i >= pixels_.size()) break;
        Vector value = hn::Add(sums[i][v], bias);
        if (residual.data != nullptr) value = hn::Add(value, lanes.load(residual.row(i)));
        lanes.store(clamp(value, bounds.low, bounds.high), results.row(i));
      }
    }
  }

  const GroupedConvolution& work_;
  Range pixels_;
  // Channels in each group.
  int64_t inputs_;
  int64_t outputs_;
  int64_t taps_;
  Scratch padding_;
  // [tiles, taps, kTilePixels]: the input pixel under each tap, or `padding_`.
  ScratchOf<const float*> sources_;
};

}  // namespace

void convolve_groups(const GroupedConvolution& work, const Threads& threads) {
  if (has_narrow_groups(work)) return convolve_narrow_groups(work, threads);
  const int64_t pixels = work.input.batch * work.vertical.outputs * work.horizontal.outputs;
  const int64_t outputs = work.output_channels / work.groups;
  const int64_t cycles_a_pixel =
      work.vertical.size * work.horizontal.size * work.input.channels * ceil_div(outputs, kLanes);
  const int64_t blocks = ceil_div(pixels, kBlockPixels);
  const int64_t wanted = threads.task_count(static_cast<double>(pixels) * static_cast<double>(cycles_a_pixel));
  const int64_t shares = ceil_div(wanted, blocks);
  const int64_t parts = std::min(shares > 1 ? round_up(shares, threads.width()) : 1, work.groups);
  threads.parallel_for(blocks * parts, [&](int64_t task) {
    const Range block{task % blocks * kBlockPixels, std::min((task % blocks + 1) * kBlockPixels, pixels)};
    const Range groups = part_of(work.groups, parts, task / blocks);
    outputs % (2 * kLanes) == 0 ? PixelBlock<2>(work, block).run(groups) : PixelBlock<1>(work, block).run(groups);
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
