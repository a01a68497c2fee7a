// Chooses a convolution's algorithm, and holds the direct one.
#include "kernels/simd/activation.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/dilated_winograd.h"
#include "kernels/simd/direct_cost.h"
#include "kernels/simd/formats/few_columns.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/implicit_gemm.h"
#include "kernels/simd/int8_convolution.h"
#include "kernels/simd/pairing.h"
#include "kernels/simd/rounded_convolution.h"
#include "kernels/simd/signal_winograd.h"
#include "kernels/simd/winograd.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The matrix that has a row for each output pixel, and in it the input channels under each tap of the window.
// Only a block of it exists at a time.
class Patches {
 public:
  explicit Patches(const Convolution& work)
      : work_(work),
        input_(work.input),
        shift_(work.upsamples ? 1 : 0),
        only_copies_(!work.upsamples && work.prologue.scale == nullptr),
        taps_adjoin_(only_copies_ && work.horizontal.dilation == 1) {}

  Rows operator()(Range rows, Range k_range, MutableRows buffer) const {
    if (work_.is_pointwise()) {
      read_pixels(work_.prologue, input_, rows, k_range, buffer);
      return buffer;
    }
    const int64_t width = work_.horizontal.outputs;
    const int64_t height = work_.vertical.outputs;
    const int64_t first_tap = k_range.begin / input_.channels;
    const Tap start{first_tap / work_.horizontal.size, first_tap % work_.horizontal.size,
                    k_range.begin % input_.channels};
    const bool is_whole_window =
        only_copies_ && k_range.size() == work_.vertical.size * work_.horizontal.size * input_.channels;
    Pixel pixel{rows.begin / width / height, rows.begin / width % height, rows.begin % width};
    for (int64_t row = 0; row < rows.size(); ++row) {
      if (is_whole_window && is_interior(pixel)) {
        taps_adjoin_ ? gather_interior(pixel, buffer.row(row)) : gather_dilated_interior(pixel, buffer.row(row));
      } else if (is_whole_window) {
        gather_at_edge(pixel, buffer.row(row));
      } else {
        gather(pixel, start, k_range.size(), buffer.row(row));
      }
      if (++pixel.x < width) continue;
      pixel.x = 0;
      if (++pixel.y < height) continue;
      pixel.y = 0;
      ++pixel.image;
    }
    return buffer;
  }

 private:
  struct Pixel {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  struct Tap {
    int64_t y;
    int64_t x;
    int64_t channel;
  };

  // Whether the window lies inside the image, with a vector to spare before the tensor ends.
  HWY_INLINE bool is_interior(const Pixel& pixel) const {
    const int64_t bottom = work_.vertical.position(pixel.y, work_.vertical.size - 1);
    const int64_t right = work_.horizontal.position(pixel.x, work_.horizontal.size - 1);
    return work_.vertical.position(pixel.y, 0) >= 0 && work_.horizontal.position(pixel.x, 0) >= 0 &&
           bottom < input_.height && right < input_.width &&
           input_.pixel(input_.batch, 0, 0) - input_.pixel(pixel.image, bottom, right + 1) >= kLanes;
  }

  // With few channels the runs are so short that `gather` would spend its time on finding them.
  HWY_INLINE void gather_interior(const Pixel& pixel, float* to) const {
    const int64_t run = work_.horizontal.size * input_.channels;
    const int64_t step = work_.vertical.dilation * input_.width * input_.channels;
    const float* from =
        input_.pixel(pixel.image, work_.vertical.position(pixel.y, 0), work_.horizontal.position(pixel.x, 0));
    for (int64_t rows = work_.vertical.size; rows > 0; --rows, from += step, to += run) {
      for (int64_t i = 0; i < run; i += kLanes) store(load(from + i), to + i);
    }
  }

  // The same where each tap is a run of its own.
  HWY_INLINE void gather_dilated_interior(const Pixel& pixel, float* to) const {
    const int64_t channels = input_.channels;
    const int64_t taps = work_.horizontal.size;
    const int64_t tap_step = work_.horizontal.dilation * channels;
    const int64_t row_step = work_.vertical.dilation * input_.width * channels;
    const float* row =
        input_.pixel(pixel.image, work_.vertical.position(pixel.y, 0), work_.horizontal.position(pixel.x, 0));
    for (int64_t rows = work_.vertical.size; rows > 0; --rows, row += row_step) {
      for (int64_t tap = 0; tap < taps; ++tap, to += channels) {
        const float* from = row + tap * tap_step;
        store(load(from), to);
        for (int64_t i = kLanes; i < channels; i += kLanes) store(load(from + i), to + i);
      }
    }
  }

  // Where the window may hang over the image, it is zeros with some runs of pixels among them.
  HWY_INLINE void gather_at_edge(const Pixel& pixel, float* to) const {
    const Window horizontal = work_.horizontal;
    const int64_t channels = input_.channels;
    const int64_t row_floats = horizontal.size * channels;
    for (int64_t i = 0, end = work_.vertical.size * row_floats; i < end; i += kLanes) store(zero(), to + i);
    const Range rows = work_.vertical.taps_within(pixel.y, 0, input_.height);
    const Range taps = horizontal.taps_within(pixel.x, 0, input_.width);
    const int64_t taps_of_a_run = taps_adjoin_ ? taps.size() : 1;
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const float* pixels = input_.pixel(pixel.image, work_.vertical.position(pixel.y, row), 0);
      for (int64_t tap = taps.begin; tap < taps.end; tap += taps_of_a_run) {
        copy_floats(pixels + horizontal.position(pixel.x, tap) * channels, taps_of_a_run * channels,
                    to + row * row_floats + tap * channels);
      }
    }
  }

  // Writes `count` entries of a pixel's row, from `tap` on.
  HWY_INLINE void gather(const Pixel& pixel, Tap tap, int64_t count, float* to) const {
    const Window& horizontal = work_.horizontal;
    const int64_t width = input_.width << shift_;
    while (count > 0) {
      const int64_t y = work_.vertical.position(pixel.y, tap.y);
      const int64_t x = horizontal.position(pixel.x, tap.x);
      const bool is_inside = y >= 0 && y < input_.height << shift_ && x >= 0 && x < width;
      const int64_t taps = is_inside && taps_adjoin_ ? std::min(horizontal.size - tap.x, width - x) : 1;
      const int64_t length = std::min(count, taps * input_.channels - tap.channel);
      if (is_inside) {
        read(pixel.image, input_.pixel(pixel.image, y >> shift_, x >> shift_), tap.channel, length, to);
      } else {
        for (int64_t i = 0; i < length; i += kLanes) store(zero(), to + i);
      }
      to += length;
      count -= length;
      tap = tap.x + taps < horizontal.size ? Tap{tap.y, tap.x + taps, 0} : Tap{tap.y + 1, 0, 0};
    }
  }

  // May write up to a vector too much, which the next run or the row's spare line takes.
  HWY_INLINE void read(int64_t image, const float* pixel, int64_t channel, int64_t count, float* to) const {
    const float* from = pixel + channel;
    if (work_.prologue.scale != nullptr) {
      read_channels(work_.prologue, image * input_.channels + channel, from, count, to);
    } else if (input_.pixel(input_.batch, 0, 0) - from >= count + kLanes) {
      for (int64_t i = 0; i < count; i += kLanes) store(load(from + i), to + i);
    } else {
      copy_floats(from, count, to);
    }
  }

  const Convolution& work_;
  Images input_;
  int shift_;
  bool only_copies_;
  // Whether neighbouring taps can be copied as one run.
  bool taps_adjoin_;
};

// Tries the methods that gather no patches.
Outcome convolve_on_vectors(const Convolution& work, const Linear& product, const Threads& threads) {
  // With very few outputs, Winograd's transform of the input alone costs more than the direct sums.
  const bool has_few_outputs =
      prefers_dot_products(product.columns, work.vertical.size, product.k / work.vertical.size);
  if (has_few_outputs && convolve_by_implicit_gemm(work, product, threads) == Outcome::kDone) return Outcome::kDone;
  for (const auto method : {convolve_by_winograd, convolve_dilated_by_winograd, convolve_signal_by_winograd}) {
    if (const Outcome outcome = method(work, threads); outcome != Outcome::kDeclined) return outcome;
  }
  return convolve_by_implicit_gemm(work, product, threads);
}

}  // namespace

void convolve(const Convolution& work, const Threads& threads) {
  Linear product{.rows = work.input.batch * work.vertical.outputs * work.horizontal.outputs,
                 .k = work.vertical.size * work.horizontal.size * work.input.channels,
                 .columns = work.output_channels,
                 .extensions = work.extensions,
                 .quantiser = work.quantiser,
                 .weights = work.weights,
                 .epilogue = work.epilogue,
                 .output = work.output,
                 .rounded = work.rounded};
  if (work.quantiser.kind == Quantiser::kRotatedPixels) return convolve_rounded_pixels(work, product, threads);
  if (product.k == 0 || (work.is_pointwise() && work.prologue.scale == nullptr)) {
    product.input = work.input.data;
    return linear(product, threads);
  }

  if (convolve_prepared_pixels(work, product, threads) == Outcome::kDone) return;
  const Outcome outcome =
      amx::suits(product) ? amx::convolve(work, product, threads) : convolve_on_vectors(work, product, threads);
  if (outcome == Outcome::kDeclined)
    multiply(paired_if_faster(product, [&] { return sample_patches(work); }), Patches(work), threads);
  if (outcome == Outcome::kOutOfRange) multiply_in_floats(product, Patches(work), threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
