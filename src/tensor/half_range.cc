#include "tensor/half_range.h"

#include <algorithm>
#include <cmath>

#include "tensor/elements.h"

namespace cleave {

bool fits_half_precision(const Tensor& tensor) {
  constexpr float kLargest = 65504;
  constexpr float kSmallestNormal = 0x1p-14F;
  constexpr float kSmallest = 0x1p-24F;
  const Bytes bytes = tensor.bytes();
  const auto first_long_axis = std::ranges::find_if(tensor.shape(), [](int64_t size) { return size > 1; });
  const int64_t rows = first_long_axis != tensor.shape().end() ? *first_long_axis : 1;
  const int64_t width = tensor.count() / rows;
  int64_t faint_rows = 0;
  for (int64_t row = 0; row < rows; ++row) {
    // On the bits, which order as the magnitudes do, so that the loop is vectorised.
    int32_t largest_bits = 0;
    for (int64_t i = 0; i < width; ++i) {
      const int32_t bits = load_element<int32_t>(bytes.data(), row * width + i) & INT32_MAX;
      largest_bits = std::max(largest_bits, bits < std::bit_cast<int32_t>(HUGE_VALF) ? bits : 0);
    }
    const auto largest = std::bit_cast<float>(largest_bits);
    if (largest > kLargest || (width == 1 && largest > 0 && largest < kSmallest)) return false;
    if (largest > 0 && largest < kSmallestNormal) ++faint_rows;
  }
  // A trained layer often has a few dead channels, which should not double its size.
  return 4 * faint_rows <= rows;
}

}  // namespace cleave
