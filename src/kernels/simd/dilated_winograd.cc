// With a dilation of d, every d-th pixel of every d-th row belongs to the same dense image, which is a phase. The
// phases are copied out as a batch of small images, convolved without a dilation, and copied back.
#include "kernels/simd/dilated_winograd.h"

#include "kernels/scratch.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/direct_cost.h"
#include "kernels/simd/program.h"
#include "kernels/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The phases along one axis. Those that are shorter than the first end in zeros.
struct Phases {
  Phases(const Window& window, int64_t size)
      : spacing(window.dilation),
        shift(window.pad_before % spacing),
        count(std::min(spacing, window.outputs)),
        inputs(ceil_div(size + shift, spacing)),
        dense{.size = window.size,
              .pad_before = window.pad_before / spacing,
              .outputs = ceil_div(window.outputs, spacing)} {}

  // It is outside the input for padding.
  int64_t input_at(int64_t phase, int64_t index) const { return phase + index * spacing - shift; }

  int64_t spacing;
  int64_t shift;
  int64_t count;
  int64_t inputs;
  Window dense;
};

class PhasedConvolution {
 public:
  explicit PhasedConvolution(const Convolution& work)
      : work_(work), down_(work.vertical, work.input.height), across_(work.horizontal, work.input.width) {}

  // It lacks its input's data and its output.
  Convolution dense() const {
    return {.input = {.batch = work_.input.batch * down_.count * across_.count,
                      .height = down_.inputs,
                      .width = across_.inputs,
                      .channels = work_.input.channels},
            .vertical = down_.dense,
            .horizontal = across_.dense,
            .output_channels = work_.output_channels,
            .extensions = work_.extensions,
            .weights = work_.weights};
  }

  // Rows are numbered through all the phases.
  HWY_FLATTEN void gather_row(int64_t row, float* to) const {
    const Images& input = work_.input;
    const int64_t phase = row / down_.inputs;
    const int64_t image = phase / across_.count / down_.count;
    const int64_t y = down_.input_at(phase / across_.count % down_.count, row % down_.inputs);
    for (int64_t index = 0; index < across_.inputs; ++index, to += input.channels) {
      const int64_t x = across_.input_at(phase % across_.count, index);
      if (y >= 0 && y < input.height && x >= 0 && x < input.width) {
        read_channels(work_.prologue, image * input.channels, input.pixel(image, y, x), input.channels, to);
      } else {
        std::fill_n(to, input.channels, 0.0F);
      }
    }
  }

  // The output's rows are numbered through the batch.
  HWY_FLATTEN void finish_row(int64_t row, const Images& sums) const {
    const int64_t y = row % work_.vertical.outputs;
    const int64_t first_phase = (row / work_.vertical.outputs * down_.count + y % down_.spacing) * across_.count;
    const Range pixels{row * work_.horizontal.outputs, (row + 1) * work_.horizontal.outputs};
    for (int64_t x = 0; x < pixels.size(); ++x) {
      const float* from = sums.pixel(first_phase + x % across_.spacing, y / down_.spacing, x / across_.spacing);
      copy_floats(from, sums.channels, work_.output + (pixels.begin + x) * sums.channels);
    }
    run_epilogue(work_.epilogue, work_.output, pixels, sums.channels);
  }

 private:
  const Convolution& work_;
  Phases down_;
  Phases across_;
};

int64_t floats_of(const Images& images) { return images.batch * images.height * images.width * images.channels; }

}  // namespace

Outcome convolve_dilated_by_winograd(const Convolution& work, const Threads& threads) {
  const auto has_three_taps = [](const Window& window) { return window.size == 3 && window.stride == 1; };
  const bool is_dilated = work.vertical.dilation > 1 || work.horizontal.dilation > 1;
  if (!is_dilated || !has_three_taps(work.vertical) || !has_three_taps(work.horizontal) || work.upsamples)
    return Outcome::kDeclined;
  const PhasedConvolution phased(work);
  Convolution dense = phased.dense();
  Images sums{.batch = dense.input.batch,
              .height = dense.vertical.outputs,
              .width = dense.horizontal.outputs,
              .channels = work.output_channels};
  // A float goes out to memory and back in the time of so many multiply-adds.
  constexpr double kCopy = 40;
  const double copies = kCopy * static_cast<double>(floats_of(dense.input) + floats_of(sums));
  if (!suits_winograd(dense) || direct_costs_at_most(work, winograd_cost(dense) + copies)) return Outcome::kDeclined;

  const Scratch inputs(floats_of(dense.input));
  const Scratch outputs(floats_of(sums));
  dense.input.data = inputs.data();
  sums.data = dense.output = outputs.data();
  const int64_t row_floats = dense.input.width * dense.input.channels;
  threads.for_ranges(dense.input.batch * dense.input.height, row_floats / 2, [&](Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) phased.gather_row(row, inputs.data() + row * row_floats);
  });
  if (const Outcome outcome = convolve_on_best_tiles(dense, threads); outcome != Outcome::kDone) return outcome;
  threads.for_ranges(work.input.batch * work.vertical.outputs, work.horizontal.outputs * sums.channels,
                     [&](Range rows) {
                       for (int64_t row = rows.begin; row < rows.end; ++row) phased.finish_row(row, sums);
                     });
  return Outcome::kDone;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
