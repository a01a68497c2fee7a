// A patch has a scale of its own, which follows from the largest magnitudes of its pixels. So a pixel is rounded once
// for each tap, at about a fifth of what preparing it costs.
#include "kernels/simd/int8_convolution.h"

#include "kernels/simd/formats/int8.h"
#include "kernels/simd/gemm.h"
#include "kernels/simd/patch_walker.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The input after the prologue and the quantiser's first step. One more pixel follows, which stands for the padding.
class PreparedImages {
 public:
  PreparedImages(const Convolution& work, const ProductKernel& kernel)
      : work_(work),
        kernel_(kernel),
        channels_(work.input.channels),
        pixels_(work.input.batch * work.input.height * work.input.width),
        stride_(kernel.padded(channels_)),
        // A run that starts inside the last pixel is read up to a whole multiple of the padding.
        floats_((pixels_ + 2) * stride_),
        magnitudes_(pixels_ + 1) {}

  void fill(const Threads& threads) const {
    const Scratch zeros(channels_);
    std::fill_n(zeros.data(), channels_, 0.0F);
    prepare({zeros.data(), 0}, {pixels_, pixels_ + 1});
    threads.for_ranges(pixels_, 8 * channels_ / kLanes, [&](Range pixels) {
      const auto source = [&](Range batch, Range /*channels*/, MutableRows buffer) {
        return read_pixels(work_, batch, buffer);
      };
      for_each_batch(source, pixels, {0, channels_}, [&](Range batch, Rows floats) { prepare(floats, batch); });
    });
  }

  HWY_FLATTEN void pack(Range rows, Range k_range, MutablePackedRows to, float* scales) const {
    const int64_t taps = work_.vertical.size * work_.horizontal.size;
    const ScratchOf<int64_t> sources(taps);
    const int64_t first_tap = k_range.begin / channels_;
    const int64_t k_end = std::min(k_range.end, taps * channels_);
    // Neighbouring pixels then make one run.
    const bool is_dense = stride_ == channels_;
    PatchWalker walker(work_, rows.begin);
    for (int64_t row = 0; row < rows.size(); ++row) {
      const auto [factor, scale] = scale_for(work_.quantiser, list_sources(walker, sources.data()));
      scales[row] = scale;
      for (int64_t tap = first_tap, k = k_range.begin; k < k_end;) {
        const float* from = floats_.data() + sources.data()[tap] * stride_ + (k - tap * channels_);
        ++tap;
        while (is_dense && tap < taps && sources.data()[tap] == sources.data()[tap - 1] + 1) ++tap;
        const int64_t end = std::min(tap * channels_, k_end);
        kernel_.round_run(from, end - k, factor, to.row(row) + (k - k_range.begin) * kernel_.left_element_bytes);
        k = end;
      }
    }
  }

 private:
  // Writes the pixel under each tap, and returns their largest magnitude.
  HWY_INLINE uint32_t list_sources(PatchWalker& walker, int64_t* sources) const {
    uint32_t largest = 0;
    walker.step([&](int64_t pixel) {
      *sources = pixel != PatchWalker::kPadding ? pixel : pixels_;
      largest = std::max(largest, magnitudes_.data()[*sources++]);
    });
    return largest;
  }

  void prepare(Rows floats, Range pixels) const {
    prepare_rows(work_.quantiser, floats, pixels.size(), channels_, {floats_.data() + pixels.begin * stride_, stride_},
                 magnitudes_.data() + pixels.begin);
  }

  const Convolution& work_;
  const ProductKernel& kernel_;
  int64_t channels_;
  int64_t pixels_;
  int64_t stride_;
  Scratch floats_;
  ScratchOf<uint32_t> magnitudes_;
};

}  // namespace

Outcome convolve_prepared_pixels(const Convolution& work, const Linear& product, const Threads& threads) {
  const ProductKernel kernel = product_kernel(work.weights.format, work.extensions, product.rows);
  const int64_t channels = work.input.channels;
  const bool treats_pixels_alone =
      work.quantiser.kind == Quantiser::kStatic ? 2 * channels >= kernel.k_padding : work.quantiser.period == channels;
  if (kernel.round_run == nullptr || product.k == channels || !treats_pixels_alone) return Outcome::kDeclined;
  const PreparedImages images(work, kernel);
  images.fill(threads);
  const auto packer = [&](Range rows, Range k_range, MutablePackedRows to, float* scales) {
    images.pack(rows, k_range, to, scales);
  };
  multiply_packed(product, kernel, packer, threads);
  return Outcome::kDone;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
