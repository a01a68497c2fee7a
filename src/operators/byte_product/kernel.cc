// The input is bytes already, so packing a row only copies its patch. The sums become bytes in the level 1 cache.
#include "operators/byte_product/kernel.h"

#include <cstring>

#include "kernels/simd/gemm.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

class BytePatches {
 public:
  BytePatches(const ByteProduct& work, const ProductKernel& kernel)
      : work_(work), kernel_(kernel), k_(work.vertical.size * work.horizontal.size * work.sizes.channels) {}

  HWY_FLATTEN void operator()(Range rows, Range k_range, MutablePackedRows to, float* scales) const {
    std::fill_n(scales, rows.size(), work_.grid.scale);
    const bool takes_bytes_as_they_are = kernel_.takes_unsigned_bytes() && k_range.size() == kernel_.padded(k_);
    const ByteScratch patch(takes_bytes_as_they_are ? 0 : kernel_.padded(k_) + kLineBytes);
    const ByteRun wanted{reinterpret_cast<const uint8_t*>(patch.data()) + k_range.begin, k_range.size()};
    const int64_t width = work_.horizontal.outputs;
    int64_t line = rows.begin / width;
    int64_t x = rows.begin % width;
    Line source = line_at(line);
    for (int64_t row = 0; row < rows.size(); ++row) {
      gather(source, x, takes_bytes_as_they_are ? to.row(row) : patch.data());
      if (!takes_bytes_as_they_are) kernel_.rescale_runs({&wanted, 1}, to.row(row));
      if (++x < width) continue;
      x = 0;
      source = line_at(++line);
    }
  }

 private:
  // Of the output.
  struct Line {
    int64_t image;
    int64_t y;
  };

  Line line_at(int64_t line) const { return {line / work_.vertical.outputs, line % work_.vertical.outputs}; }

  // May write up to a cache line too much, for which the next run or the end of the row has room.
  HWY_INLINE void copy(const uint8_t* from, int64_t count, std::byte* to) const {
    const Images& sizes = work_.sizes;
    const uint8_t* end = work_.input + sizes.batch * sizes.height * sizes.width * sizes.channels;
    if (end - from < count + kVectorBytes) {
      std::memcpy(to, from, count);
      return;
    }
    for (int64_t i = 0; i < count; i += kVectorBytes)
      store_bytes(load_as(Integers(), reinterpret_cast<const std::byte*>(from + i)), to + i);
  }

  HWY_INLINE void gather(const Line& line, int64_t output_x, std::byte* to) const {
    const Images& sizes = work_.sizes;
    const Window& horizontal = work_.horizontal;
    const int64_t left = horizontal.position(output_x, 0);
    const bool is_one_run = horizontal.dilation == 1 && left >= 0 && left + horizontal.size <= sizes.width;
    const int64_t taps_at_once = is_one_run ? horizontal.size : 1;
    const int64_t run = taps_at_once * sizes.channels;
    for (int64_t tap_y = 0; tap_y < work_.vertical.size; ++tap_y) {
      const int64_t y = work_.vertical.position(line.y, tap_y);
      for (int64_t tap_x = 0; tap_x < horizontal.size; tap_x += taps_at_once, to += run) {
        const int64_t x = left + tap_x * horizontal.dilation;
        if (y >= 0 && y < sizes.height && x >= 0 && x < sizes.width) {
          copy(work_.input + ((line.image * sizes.height + y) * sizes.width + x) * sizes.channels, run, to);
        } else {
          std::memset(to, work_.grid.zero_point, run);
        }
      }
    }
  }

  const ByteProduct& work_;
  const ProductKernel& kernel_;
  int64_t k_;
};

}  // namespace

void multiply_bytes(const ByteProduct& work, const Threads& threads) {
  const Linear product{
      .rows = work.sizes.batch * work.vertical.outputs * work.horizontal.outputs,
      .k = work.vertical.size * work.horizontal.size * work.sizes.channels,
      .columns = work.output_channels,
      .extensions = work.extensions,
      .quantiser = {.kind = Quantiser::kStatic, .scale = work.grid.scale, .zero_point = work.grid.zero_point},
      .weights = work.weights,
      .epilogue = {.bias = work.bias},
      .bytes = work.output};
  const ProductKernel kernel = product_kernel(&kInt8, work.extensions, product.rows);
  const bool is_pointwise = work.vertical.reads_each_input_once() && work.horizontal.reads_each_input_once();
  if (!is_pointwise || !kernel.takes_unsigned_bytes() || product.k != kernel.padded(product.k))
    return multiply_packed(product, kernel, BytePatches(work, kernel), threads);
  const Scratch scales(product.rows);
  std::fill_n(scales.data(), product.rows, work.grid.scale);
  multiply_in_place(product, kernel, {work.input, scales.data()}, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
