// It is bound by memory. Taps outside the input are skipped.
#include "operators/byte_pool/kernel.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

using ByteLanes = hn::ScalableTag<uint8_t>;

HWY_FLATTEN void pool_pixel(const BytePooling& work, int64_t image, int64_t y, int64_t x, uint8_t* output) {
  const Images& sizes = work.sizes;
  const Range rows = work.vertical.taps_within(y, 0, sizes.height);
  const Range columns = work.horizontal.taps_within(x, 0, sizes.width);
  for (int64_t channel = 0; channel < sizes.channels; channel += kVectorBytes) {
    const auto count = static_cast<size_t>(sizes.channels - channel);
    auto largest = hn::Zero(ByteLanes());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t line = (image * sizes.height + work.vertical.position(y, row)) * sizes.width;
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const uint8_t* pixel = work.input + (line + work.horizontal.position(x, column)) * sizes.channels;
        largest = hn::Max(largest, hn::LoadN(ByteLanes(), pixel + channel, count));
      }
    }
    hn::StoreN(largest, ByteLanes(), output + channel, count);
  }
}

}  // namespace

void pool_bytes(const BytePooling& work, const Threads& threads) {
  const int64_t width = work.horizontal.outputs;
  const int64_t channels = work.sizes.channels;
  const int64_t taps =
      std::min(work.vertical.size, work.sizes.height) * std::min(work.horizontal.size, work.sizes.width);
  const int64_t cycles_per_line = width * (taps + 8) * ceil_div(channels, kVectorBytes);
  threads.for_ranges(work.sizes.batch * work.vertical.outputs, cycles_per_line, [&](Range lines) {
    for (int64_t line = lines.begin; line < lines.end; ++line) {
      const int64_t image = line / work.vertical.outputs;
      const int64_t y = line % work.vertical.outputs;
      for (int64_t x = 0; x < width; ++x) pool_pixel(work, image, y, x, work.output + (line * width + x) * channels);
    }
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
