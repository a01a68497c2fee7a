// The sums of a patch need one scale, so each of its pixels is rescaled to the largest of theirs as it is gathered.
// That works on 16-bit integers, at half the cost of rounding floats.
#include "kernels/simd/rounded_convolution.h"

#include "kernels/simd/formats/int8.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/patch_walker.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

class RoundedPatches {
 public:
  // `padding` is one pixel.
  RoundedPatches(const Convolution& work, const ProductKernel& kernel, RoundedRows pixels, RoundedRows padding)
      : work_(work), kernel_(kernel), pixels_(pixels), padding_(padding) {}

  HWY_FLATTEN void operator()(Range rows, Range k_range, MutablePackedRows to, float* scales) const {
    const int64_t channels = work_.input.channels;
    const int64_t taps = work_.vertical.size * work_.horizontal.size;
    const ScratchOf<ByteRun> runs(taps);
    const Scratch tap_scales(taps);
    const Range wanted{k_range.begin / channels, ceil_div(k_range.end, channels)};
    PatchWalker walker(work_, rows.begin);
    for (int64_t row = 0; row < rows.size(); ++row) {
      // The bits of a NaN count as the largest.
      uint32_t largest = 0;
      int64_t tap = 0;
      walker.step([&](int64_t pixel) {
        const bool is_padding = pixel == PatchWalker::kPadding;
        const float scale = is_padding ? *padding_.scales : pixels_.scales[pixel];
        largest = std::max(largest, std::bit_cast<uint32_t>(scale));
        runs.data()[tap] = {is_padding ? padding_.bytes : pixels_.bytes + pixel * channels, channels};
        tap_scales.data()[tap++] = scale;
      });
      scales[row] = std::bit_cast<float>(largest);
      const float inverse = abi::int8::kRescalingUnit / scales[row];
      for (tap = wanted.begin; tap < wanted.end; ++tap)
        runs.data()[tap].factor = factor_of(tap_scales.data()[tap] * inverse);

      const std::span part(runs.data() + wanted.begin, wanted.size());
      part.back().count -= wanted.end * channels - k_range.end;
      part.front().count -= k_range.begin - wanted.begin * channels;
      part.front().bytes += k_range.begin - wanted.begin * channels;
      kernel_.rescale_runs(part, to.row(row));
    }
  }

 private:
  // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
  static HWY_INLINE int16_t factor_of(float ratio) {
    return static_cast<int16_t>(std::bit_cast<uint32_t>(std::min<float>(ratio, INT16_MAX) + 0x1.8p23F));
  }

  const Convolution& work_;
  const ProductKernel& kernel_;
  RoundedRows pixels_;
  RoundedRows padding_;
};

class PixelStorage {
 public:
  PixelStorage(const Convolution& work, int64_t pixels)
      : quantiser_(work.quantiser), bytes_(pixels * work.input.channels), scales_(pixels) {}

  RoundedOutput as_output() const { return {quantiser_, bytes_.data(), scales_.data()}; }
  RoundedRows as_input() const { return {bytes_.data(), scales_.data()}; }

 private:
  const Quantiser& quantiser_;
  ScratchOf<uint8_t> bytes_;
  Scratch scales_;
};

void multiply_pixels(const Convolution& work, const Linear& product, RoundedRows pixels, const Threads& threads) {
  const ProductKernel kernel = product_kernel(work.weights.format, work.extensions, product.rows);
  if (work.is_pointwise() && kernel.takes_unsigned_bytes()) return multiply_in_place(product, kernel, pixels, threads);

  const int64_t channels = work.input.channels;
  const PixelStorage padding(work, 1);
  const Scratch zeros(channels);
  std::fill_n(zeros.data(), channels, 0.0F);
  round_rows({zeros.data(), 0}, {0, 1}, channels, padding.as_output());
  multiply_packed(product, kernel, RoundedPatches(work, kernel, pixels, padding.as_input()), threads);
}

}  // namespace

void convolve_rounded_pixels(const Convolution& work, const Linear& product, const Threads& threads) {
  if (work.input.data == nullptr) return multiply_pixels(work, product, work.rounded_input, threads);
  const int64_t channels = work.input.channels;
  const int64_t count = work.input.batch * work.input.height * work.input.width;
  const PixelStorage pixels(work, count);
  threads.for_ranges(count, 8 * channels / kLanes, [&](Range part) {
    const auto source = [&](Range batch, Range /*channels*/, MutableRows buffer) {
      return read_pixels(work, batch, buffer);
    };
    for_each_batch(source, part, {0, channels},
                   [&](Range batch, Rows floats) { round_rows(floats, batch, channels, pixels.as_output()); });
  });
  multiply_pixels(work, product, pixels.as_input(), threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
