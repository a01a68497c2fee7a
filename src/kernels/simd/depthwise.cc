// Depthwise convolution. It is bound by loads, so a few neighbouring pixels share each load of the weights.
#include <vector>

#include "kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kPixels = 8;

// Works on one row of the output at a time, through a table of the input pixels under it in which padding points to
// zeros. The loop that multiplies then has no cases.
class RowConvolver {
 public:
  explicit RowConvolver(const DepthwiseConvolution& work)
      : work_(work),
        padding_(work.input.channels),
        table_width_(
            work.horizontal.pad_before +
            work.horizontal.position(round_up(work.horizontal.outputs, kPixels) - 1, work.horizontal.size - 1) + 1),
        table_(work.vertical.size * table_width_, padding_.data()) {}

  // Rows are numbered through the batch.
  void run(int64_t row) {
    fill_table(row / work_.vertical.outputs, row % work_.vertical.outputs);
    const int64_t width = work_.horizontal.outputs;
    const auto convolve_some =
        work_.horizontal.stride == 1 ? &RowConvolver::convolve_pixels<1> : &RowConvolver::convolve_pixels<0>;
    for (int64_t x = 0; x < width; x += kPixels) {
      (this->*convolve_some)(table_.data() + x * work_.horizontal.stride, (row * width + x) * work_.input.channels,
                             std::min(kPixels, width - x));
    }
  }

 private:
  void fill_table(int64_t image, int64_t output_y) {
    const Images& input = work_.input;
    const int64_t first = work_.horizontal.pad_before;
    const int64_t end = std::min(first + input.width, table_width_);
    for (int64_t tap = 0; tap < work_.vertical.size; ++tap) {
      const int64_t y = work_.vertical.position(output_y, tap);
      const bool is_inside = y >= 0 && y < input.height;
      const float* pixel = is_inside ? input.pixel(image, y, 0) : padding_.data();
      const int64_t step = is_inside ? input.channels : 0;
      for (int64_t x = first; x < end; ++x, pixel += step) table_[tap * table_width_ + x] = pixel;
    }
  }

  // A kStride of 0 stands for any.
  template <int64_t kStride>
  HWY_FLATTEN void convolve_pixels(const float* const* corner, int64_t offset, int64_t count) const {
    const int64_t channels = work_.input.channels;
    const Window horizontal = work_.horizontal;
    const int64_t stride = kStride != 0 ? kStride : horizontal.stride;
    const Epilogue epilogue = work_.epilogue;
    const SplitActivation activation(epilogue.activation);
    const Bounds bounds = activation.bounds;
    float* output = work_.output + offset;
    for_each_vector(channels, [&](int64_t channel, auto lanes) {
      std::array<Vector, kPixels> sums;
      const Vector bias = epilogue.bias != nullptr ? lanes.load(epilogue.bias + channel) : zero();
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
        if (epilogue.residual != nullptr)
          sums[pixel] = hn::Add(sums[pixel], lanes.load(epilogue.residual + offset + at));
        lanes.store(clamp(sums[pixel], bounds.low, bounds.high), output + at);
      }
    });
    activate(activation.rest, {output, 0}, 1, count * channels);
  }

  const DepthwiseConvolution& work_;
  std::vector<float> padding_;
  int64_t table_width_;
  std::vector<const float*> table_;
};

}  // namespace

void convolve_depthwise(const DepthwiseConvolution& work, const Threads& threads) {
  const int64_t taps = work.vertical.size * work.horizontal.size;
  const int64_t row_cycles = work.horizontal.outputs * taps * ceil_div(work.input.channels, kLanes);
  threads.for_ranges(work.input.batch * work.vertical.outputs, row_cycles, [&](Range rows) {
    RowConvolver convolver(work);
    for (int64_t row = rows.begin; row < rows.end; ++row) convolver.run(row);
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
