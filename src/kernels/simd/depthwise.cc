// Depthwise convolution. It is bound by loads, so a few neighbouring pixels share each load of the weights.
#include <vector>

#include "kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kPixels = 8;

// For one tap, the input pixel that each output pixel reads.
using Sources = std::array<const float*, kPixels>;

class RowConvolver {
 public:
  explicit RowConvolver(const DepthwiseConvolution& work)
      : work_(work), padding_(work.input.channels), taps_(work.vertical.size * work.horizontal.size) {}

  // Rows are numbered through the batch.
  void run(int64_t row) {
    const int64_t width = work_.horizontal.outputs;
    for (int64_t x = 0; x < width; x += kPixels) {
      find_sources(row / work_.vertical.outputs, row % work_.vertical.outputs, x);
      convolve_pixels((row * width + x) * work_.input.channels, std::min(kPixels, width - x));
    }
  }

 private:
  void find_sources(int64_t image, int64_t output_y, int64_t first_x) {
    const Images& input = work_.input;
    auto tap = taps_.begin();
    for (int64_t tap_y = 0; tap_y < work_.vertical.size; ++tap_y) {
      const int64_t y = work_.vertical.position(output_y, tap_y);
      for (int64_t tap_x = 0; tap_x < work_.horizontal.size; ++tap_x, ++tap) {
        for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
          const int64_t x = work_.horizontal.position(first_x + pixel, tap_x);
          const bool is_inside = y >= 0 && y < input.height && x >= 0 && x < input.width;
          (*tap)[pixel] = is_inside ? input.pixel(image, y, x) : padding_.data();
        }
      }
    }
  }

  HWY_FLATTEN void convolve_pixels(int64_t offset, int64_t count) const {
    const int64_t channels = work_.input.channels;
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
      for (const Sources& sources : taps_) {
        const Vector weight = lanes.load(weights);
        CLEAVE_UNROLL
        for (int64_t pixel = 0; pixel < kPixels; ++pixel) {
          sums[pixel] = hn::MulAdd(weight, lanes.load(sources[pixel] + channel), sums[pixel]);
        }
        weights += channels;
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
  std::vector<Sources> taps_;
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
