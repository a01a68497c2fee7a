// A vector holds the outputs of one group or two, so no lane is idle. As in a depthwise convolution, a row's three taps
// stay in registers while the pixels go past, and each input that is broadcast serves all three.
#include "operators/convolution/narrow_groups_kernel.h"

#include "kernels/simd/program.h"
#include "kernels/simd/two_terms.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Wider registers would need channels in multiples of 16.
using GroupLanes = hn::CappedTag<float, 8>;
using GroupVector = hn::Vec<GroupLanes>;
constexpr int64_t kGroupLanes = hn::MaxLanes(GroupLanes());
constexpr int64_t kTapsInARow = 3;
constexpr int64_t kWindowRows = 3;

constexpr int64_t floats_of_a_group(int64_t channels) { return kWindowRows * kTapsInARow * channels * kPanel; }

HWY_INLINE GroupVector load_groups(const float* from) { return hn::LoadU(GroupLanes(), from); }

// What one multiply-add takes: an input channel of each of the vector's groups.
template <int64_t kGroup>
struct OneChannel {
  using Sum = GroupVector;
  static constexpr int64_t kChannels = 1;

  // Each group's lanes get that group's input.
  static HWY_INLINE Sum inputs(const float* from) {
    return kGroup == kGroupLanes ? hn::Set(GroupLanes(), *from) : hn::Broadcast<0>(load_groups(from));
  }
  static HWY_INLINE Sum weights(const float* from) {
    if constexpr (kGroup < kGroupLanes) {
      const hn::Half<hn::CappedTag<float, 2 * kGroup>> half;
      return hn::Combine(GroupLanes(), hn::LoadU(half, from + floats_of_a_group(kGroup)), hn::LoadU(half, from));
    } else {
      return load_groups(from);
    }
  }
  static HWY_INLINE GroupVector total(Sum sum) { return sum; }
};

// The same where a group fills half of a register.
struct TwoChannels {
  using Sum = Vector;
  static constexpr int64_t kChannels = 2;

  static HWY_INLINE Sum inputs(const float* from) { return two_terms::splat_inputs(from); }
  static HWY_INLINE Sum weights(const float* from) { return two_terms::load_weights(from); }
  static HWY_INLINE GroupVector total(Sum sum) { return hn::ResizeBitCast(GroupLanes(), two_terms::totals(sum, sum)); }
};

// Some pixels of a row of the output, one vector of channels at a time.
template <int64_t kGroup, int64_t kStride, int64_t kPixels>
class NarrowTile {
 public:
  // Rows are numbered through the batch.
  HWY_INLINE NarrowTile(const GroupedConvolution& work, int64_t row, int64_t left)
      : work_(work),
        first_pixel_(row * work.horizontal.outputs + left),
        pixels_(std::min(kPixels, work.horizontal.outputs - left)) {
    const int64_t y = row % work.vertical.outputs;
    const int64_t x = work.horizontal.position(left, 0);
    rows_ = work.vertical.taps_within(y, 0, work.input.height);
    columns_ = Window{.size = kInputs}.taps_within(x, 0, work.input.width);
    corner_ = work.input.pixel(row / work.vertical.outputs, work.vertical.position(y, 0), x);
    for (int64_t i = 0; i < kInputs && columns_.size() < kInputs; ++i) {
      if (i >= columns_.begin && i < columns_.end) continue;
      CLEAVE_UNROLL
      for (int64_t tap = 0; tap < kWindowRows; ++tap)
        hn::StoreU(hn::Zero(GroupLanes()), GroupLanes(), patch_.data() + (tap * kInputs + i) * kGroupLanes);
    }
  }

  HWY_INLINE void convolve(int64_t channel) {
    copy_patch(channel);
    const Epilogue& epilogue = work_.epilogue;
    std::array<Sum, kPixels> sums;
    CLEAVE_UNROLL
    for (Sum& sum : sums) sum = hn::Zero(hn::DFromV<Sum>());

    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      const float* weights =
          work_.weights + channel / kGroup * floats_of_a_group(kGroup) + row * kTapsInARow * kGroup * kPanel;
      const float* inputs = patch_.data() + row * kInputs * kGroupLanes;
      for (int64_t i = 0; i < kGroup; i += Step::kChannels) add(sums, inputs + i, weights + i * kPanel);
    }

    const int64_t first = first_pixel_ * work_.output_channels + channel;
    const GroupVector bias = epilogue.bias != nullptr ? load_groups(epilogue.bias + channel) : hn::Zero(GroupLanes());
    const GroupVector low = hn::Set(GroupLanes(), epilogue.bounds.low);
    const GroupVector high = hn::Set(GroupLanes(), epilogue.bounds.high);
    const Rows residual = Rows{epilogue.residual, work_.output_channels}.from(0, first);
    const MutableRows output{work_.output + first, work_.output_channels};
    CLEAVE_UNROLL
    for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
      if (pixel == pixels_) break;
      GroupVector value = hn::Add(Step::total(sums[pixel]), bias);
      if (residual.data != nullptr) value = hn::Add(value, load_groups(residual.row(pixel)));
      hn::StoreU(at_most(at_least(value, low), high), GroupLanes(), output.row(pixel));
    }
  }

 private:
  static constexpr int64_t kInputs = (kPixels - 1) * kStride + kTapsInARow;
  using Step =
      std::conditional_t<kGroup == two_terms::kOutputs && kGroup == kGroupLanes, TwoChannels, OneChannel<kGroup>>;
  using Sum = typename Step::Sum;

  // One step, for one row of the window.
  static HWY_INLINE void add(std::array<Sum, kPixels>& sums, const float* inputs, const float* weights) {
    std::array<Sum, kTapsInARow> taps;
    CLEAVE_UNROLL
    for (int64_t tap = 0; tap < kTapsInARow; ++tap) taps[tap] = Step::weights(weights + tap * kGroup * kPanel);
#pragma GCC unroll 24
    for (int64_t i = 0; i < kInputs; ++i) {
      const Sum x = Step::inputs(inputs + i * kGroupLanes);
      CLEAVE_UNROLL
      for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
        const int64_t tap = i - pixel * kStride;
        if (tap >= 0 && tap < kTapsInARow) sums[pixel] = hn::MulAdd(taps[tap], x, sums[pixel]);
      }
    }
  }

  // The copy has its padding and fixed strides, so the products need no branch and no pointer for each pixel.
  HWY_INLINE void copy_patch(int64_t channel) {
    const int64_t channels = work_.input.channels;
    const Rows rows{corner_ + channel, work_.vertical.dilation * work_.input.width * channels};
    const Range columns = columns_;
    for (int64_t row = rows_.begin; row < rows_.end; ++row) {
      const Rows pixels{rows.row(row), channels};
      float* to = patch_.data() + row * kInputs * kGroupLanes;
#pragma GCC unroll 24
      for (int64_t i = 0; i < kInputs; ++i) {
        if (i < columns.begin || i >= columns.end) continue;
        hn::StoreU(load_groups(pixels.row(i)), GroupLanes(), to + i * kGroupLanes);
      }
    }
  }

  const GroupedConvolution& work_;
  int64_t first_pixel_;
  int64_t pixels_;
  // The window's rows and the tile's inputs that are not padding.
  Range rows_;
  Range columns_;
  const float* corner_;
  // [kWindowRows, kInputs, kGroupLanes], and a vector that a step may reach into.
  alignas(kLineBytes) std::array<float, (kWindowRows * kInputs + 1) * kGroupLanes> patch_;
};

template <int64_t kGroup, int64_t kStride, int64_t kPixels>
HWY_FLATTEN void convolve_narrow_row(const GroupedConvolution& work, int64_t row, Range channels) {
  for (int64_t left = 0; left < work.horizontal.outputs; left += kPixels) {
    NarrowTile<kGroup, kStride, kPixels> tile(work, row, left);
    for (int64_t channel = channels.begin; channel < channels.end; channel += kGroupLanes) tile.convolve(channel);
  }
}

// Images are often 7 times a power of two wide.
template <int64_t kGroup>
auto row_kernel_for(const Window& window) {
  const bool takes_seven = round_up(window.outputs, 7) < round_up(window.outputs, 8);
  if (window.stride == 1) return takes_seven ? convolve_narrow_row<kGroup, 1, 7> : convolve_narrow_row<kGroup, 1, 8>;
  return takes_seven ? convolve_narrow_row<kGroup, 2, 7> : convolve_narrow_row<kGroup, 2, 8>;
}

}  // namespace

bool has_narrow_groups(const GroupedConvolution& work) {
  const int64_t channels = work.output_channels;
  const int64_t group = channels / work.groups;
  const Window& window = work.horizontal;
  return work.input.channels == channels && (group == 4 || group == kGroupLanes) && channels % kGroupLanes == 0 &&
         work.vertical.size == kWindowRows && window.size == kTapsInARow && window.stride <= 2 && window.dilation == 1;
}

void convolve_narrow_groups(const GroupedConvolution& work, const Threads& threads) {
  const int64_t channels = work.output_channels;
  const int64_t group = channels / work.groups;
  const int64_t width = work.horizontal.outputs;
  const auto convolve_row =
      group == 4 ? row_kernel_for<4>(work.horizontal) : row_kernel_for<kGroupLanes>(work.horizontal);
  const int64_t rows = work.input.batch * work.vertical.outputs;
  // The threads share a small image by channels and a large one by rows, as they do in the products beside it.
  constexpr int64_t kSlab = 32;
  const int64_t slabs = rows * width > 2 * channels ? 1 : ceil_div(channels, kSlab);
  const int64_t cycles = width * channels / slabs / kGroupLanes * group * kWindowRows * kTapsInARow * 2 / 3;
  threads.for_ranges(slabs * rows, cycles, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t row = item % rows;
      const Range slab = part_of(channels, slabs, item / rows, kLineFloats);
      convolve_row(work, row, slab);
      const MutableRows output = MutableRows{work.output, channels}.from(row * width, slab.begin);
      run_program(work.epilogue.program, {output, {row * width, (row + 1) * width}, slab});
    }
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
