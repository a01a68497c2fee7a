// Depthwise convolution. It is bound by loads, so a few neighbouring pixels share each load of the weights.
#include <vector>

#include "kernels/simd/program.h"
#include "operators/convolution/kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kPixels = 8;

// Works on one row of the output at a time, through a table of the input pixels under it in which padding points to
// zeros. The loop that multiplies then has no cases.
class RowConvolver {
 public:
  RowConvolver(const DepthwiseConvolution& work, int64_t most_pixels)
      : work_(work),
        padding_(work.input.channels),
        table_width_(work.horizontal.pad_before +
                     work.horizontal.position(round_up(most_pixels, kPixels) - 1, work.horizontal.size - 1) + 1),
        table_(work.vertical.size * table_width_) {}

  // Computes some pixels of one row of the output. Rows are numbered through the batch.
  void run(int64_t row, Range columns) {
    fill_table(row / work_.vertical.outputs, row % work_.vertical.outputs, columns);
    const auto convolve_some =
        work_.horizontal.stride == 1 ? &RowConvolver::convolve_pixels<1> : &RowConvolver::convolve_pixels<0>;
    for (int64_t x = columns.begin; x < columns.end; x += kPixels) {
      (this->*convolve_some)(table_.data() + (x - columns.begin) * work_.horizontal.stride,
                             row * work_.horizontal.outputs + x, std::min(kPixels, columns.end - x));
    }
  }

 private:
  void fill_table(int64_t image, int64_t output_y, Range columns) {
    const Images& input = work_.input;
    const int64_t left = work_.horizontal.position(columns.begin, 0);
    const int64_t first = std::clamp<int64_t>(-left, 0, table_width_);
    const int64_t end = std::clamp<int64_t>(input.width - left, first, table_width_);
    for (int64_t tap = 0; tap < work_.vertical.size; ++tap) {
      const int64_t y = work_.vertical.position(output_y, tap);
      const float** entries = table_.data() + tap * table_width_;
      const Range inside = y >= 0 && y < input.height ? Range{first, end} : Range{};
      std::fill(entries, entries + inside.begin, padding_.data());
      for (int64_t x = inside.begin; x < inside.end; ++x) entries[x] = input.pixel(image, y, left + x);
      std::fill(entries + inside.end, entries + table_width_, padding_.data());
    }
  }

  // A kStride of 0 stands for any.
  template <int64_t kStride>
  HWY_FLATTEN void convolve_pixels(const float* const* corner, int64_t first_pixel, int64_t count) const {
    const int64_t channels = work_.input.channels;
    const Window horizontal = work_.horizontal;
    const int64_t stride = kStride != 0 ? kStride : horizontal.stride;
    const float* biases = work_.epilogue.bias;
    const float* residual = work_.epilogue.residual;
    const Bounds bounds = work_.epilogue.bounds;
    const int64_t offset = first_pixel * channels;
    float* output = work_.output + offset;
    for_each_vector(channels, [&](int64_t channel, auto lanes) {
      std::array<Vector, kPixels> sums;
      const Vector bias = biases != nullptr ? lanes.load(biases + channel) : zero();
      CLEAVE_UNROLL
      for (int64_t pixel = 0; pixel < kPixels; ++pixel) sums[pixel] = bias;
      const float* weights = work_.weights + channel;
      for (int64_t tap_y = 0; tap_y < work_.vertical.size; ++tap_y) {
        const float* const* sources = corner + tap_y * table_width_;
        for (int64_t tap_x = 0; tap_x < horizontal.size; ++tap_x, sources += horizontal.dilation, weights += channels) {
          const Vector weight = lanes.load(weights);
          CLEAVE_UNROLL
          for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
            sums[pixel] = hn::MulAdd(weight, lanes.load(sources[pixel * stride] + channel), sums[pixel]);
          }
        }
      }
      CLEAVE_UNROLL
      for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
        if (pixel == count) break;
        const int64_t at = pixel * channels + channel;
        if (residual != nullptr) sums[pixel] = hn::Add(sums[pixel], lanes.load(residual + offset + at));
        lanes.store(clamp(sums[pixel], bounds.low, bounds.high), output + at);
      }
    });
    run_program(work_.epilogue.program, {{output, channels}, {first_pixel, first_pixel + count}, {0, channels}});
  }

  const DepthwiseConvolution& work_;
  std::vector<float> padding_;
  int64_t table_width_;
  std::vector<const float*> table_;
};

}  // namespace

void convolve_depthwise(const DepthwiseConvolution& work, const Threads& threads) {
  const int64_t taps = work.vertical.size * work.horizontal.size;
  // Long rows are cut, so that a signal, which has only one, is shared out too.
  constexpr int64_t kMostPixels = 32 * kPixels;
  const int64_t width = work.horizontal.outputs;
  const int64_t parts = ceil_div(width, kMostPixels);
  const int64_t pixels = std::min(width, kMostPixels);
  const int64_t cycles = pixels * taps * ceil_div(work.input.channels, kLanes);
  threads.for_ranges(work.input.batch * work.vertical.outputs * parts, cycles, [&](Range items) {
    RowConvolver convolver(work, pixels);
    for (int64_t item = items.begin; item < items.end; ++item)
      convolver.run(item / parts, part_of(width, parts, item % parts, kPixels));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
