#include "kernels/simd/amx/split.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

HWY_FLATTEN void split_panels(Rows panels, int64_t k, int64_t columns, std::byte* to, int64_t strip_bytes,
                              Largest& largest) {
  Largest found;
  for (int64_t panel = 0; panel * kPanel < columns; ++panel) {
    const float* lines = panels.row(panel);
    std::byte* step = to + panel / 2 * strip_bytes + panel % 2 * kRightPanelBytes;
    for (int64_t first = 0; first < k; first += kStepWords, step += kRightStepBytes) {
      for (int64_t row = 0; row < kAmxRows; ++row) {
        CLEAVE_UNROLL
        for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
          const auto read = [&](int64_t line) { return line < k ? load(lines + line * kPanel + lane) : zero(); };
          const Vector upper = read(first + row);
          const Vector lower = read(first + kHalfStep + row);
          found.take(upper);
          found.take(lower);
          const Parts parts = split_floats(upper, lower);
          store_words(parts.high, step + row * kLineBytes, lane);
          store_words(parts.low, step + kTileBytes + row * kLineBytes, lane);
        }
      }
    }
  }
  largest.take(found);
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
