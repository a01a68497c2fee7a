// Grouped convolution: a small product for each group, on patches that are gathered through one table of pixels.
// A group's outputs fill whole panels, so with fewer than 16 of them some lanes are idle.
#include <vector>

#include "kernels/scratch.h"
#include "kernels/simd/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The patches of so many pixels fit the level 1 cache, for a 3x3 window on 16 channels.
constexpr int64_t kMostPixels = 36;

// One task: some output pixels, numbered through the batch.
class PixelBlock {
 public:
  PixelBlock(const GroupedConvolution& work, Range pixels)
      : work_(work),
        pixels_(pixels),
        inputs_(work.input.channels / work.groups),
        outputs_(work.output_channels / work.groups),
        taps_(work.vertical.size * work.horizontal.size),
        panels_(ceil_div(outputs_, kPanel)),
        patch_stride_(spread_stride(taps_ * inputs_ + kLanes)),
        padding_(work.input.channels),
        patches_(pixels.size() * patch_stride_),
        sums_(pixels.size() * panels_ * kPanel) {
    sources_.reserve(pixels.size() * taps_);
    for (int64_t pixel = pixels.begin; pixel < pixels.end; ++pixel) list_sources(pixel);
  }

  void run(Range groups) const {
    const int64_t depth = taps_ * inputs_;
    const int64_t group_floats = panels_ * depth * kPanel;
    const SplitActivation activation(work_.epilogue.activation);
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const float* weights = work_.weights + group * group_floats;
      gather(group);
      multiply_block({.rows = pixels_.size(),
                      .depth = depth,
                      .panels = panels_,
                      .left = {patches_.data(), patch_stride_},
                      .right = {weights, depth * kPanel},
                      .sums = {sums_.data(), panels_ * kPanel},
                      .lookahead = Lookahead::over(weights + group_floats, group_floats)});
      store_sums(group, activation.bounds);
    }
    activate(activation.rest, output().from(0, groups.begin * outputs_), pixels_.size(), groups.size() * outputs_);
  }

 private:
  MutableRows output() const { return MutableRows{work_.output, work_.output_channels}.from(pixels_.begin, 0); }

  void list_sources(int64_t pixel) {
    const Images& input = work_.input;
    const int64_t row = pixel / work_.horizontal.outputs;
    const int64_t image = row / work_.vertical.outputs;
    for (int64_t tap_y = 0; tap_y < work_.vertical.size; ++tap_y) {
      const int64_t y = work_.vertical.position(row % work_.vertical.outputs, tap_y);
      for (int64_t tap_x = 0; tap_x < work_.horizontal.size; ++tap_x) {
        const int64_t x = work_.horizontal.position(pixel % work_.horizontal.outputs, tap_x);
        const bool is_inside = y >= 0 && y < input.height && x >= 0 && x < input.width;
        sources_.push_back(is_inside ? input.pixel(image, y, x) : padding_.data());
      }
    }
  }

  // Stores whole vectors. The next tap, or the row's spare end, takes what is too much.
  HWY_FLATTEN void gather(int64_t group) const {
    const int64_t inputs = inputs_;
    const int64_t taps = taps_;
    for (int64_t row = 0; row < pixels_.size(); ++row) {
      const float* const* sources = sources_.data() + row * taps;
      float* patch = patches_.data() + row * patch_stride_;
      for (int64_t tap = 0; tap < taps; ++tap, patch += inputs) {
        const float* from = sources[tap] + group * inputs;
        for_each_vector(inputs, [&](int64_t i, auto lanes) { store(lanes.load(from + i), patch + i); });
      }
    }
  }

  HWY_FLATTEN void store_sums(int64_t group, Bounds bounds) const {
    const int64_t first = group * outputs_;
    const float* bias = work_.epilogue.bias;
    const Rows sums{sums_.data(), panels_ * kPanel};
    const Rows residual = Rows{work_.epilogue.residual, work_.output_channels}.from(pixels_.begin, first);
    const MutableRows results = output().from(0, first);
    for (int64_t row = 0; row < pixels_.size(); ++row) {
      for_each_vector(outputs_, [&](int64_t i, auto lanes) {
        Vector value = load(sums.row(row) + i);
        if (bias != nullptr) value = hn::Add(value, lanes.load(bias + first + i));
        if (residual.data != nullptr) value = hn::Add(value, lanes.load(residual.row(row) + i));
        lanes.store(clamp(value, bounds.low, bounds.high), results.row(row) + i);
      });
    }
  }

  const GroupedConvolution& work_;
  Range pixels_;
  // Channels in each group.
  int64_t inputs_;
  int64_t outputs_;
  int64_t taps_;
  int64_t panels_;
  int64_t patch_stride_;
  std::vector<float> padding_;
  // [pixels, taps]: the input pixel under each tap, or `padding_`.
  std::vector<const float*> sources_;
  Scratch patches_;
  Scratch sums_;
};

}  // namespace

void convolve_groups(const GroupedConvolution& work, const Threads& threads) {
  const int64_t pixels = work.input.batch * work.vertical.outputs * work.horizontal.outputs;
  const int64_t cycles_a_pixel = work.vertical.size * work.horizontal.size * work.input.channels *
                                 ceil_div(work.output_channels / work.groups, kLanes);
  const int64_t blocks = ceil_div(pixels, kMostPixels);
  const int64_t wanted = threads.task_count(static_cast<double>(pixels) * static_cast<double>(cycles_a_pixel));
  const int64_t parts = std::min(ceil_div(wanted, blocks), work.groups);
  threads.parallel_for(blocks * parts, [&](int64_t task) {
    PixelBlock(work, part_of(pixels, blocks, task % blocks)).run(part_of(work.groups, parts, task / blocks));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
