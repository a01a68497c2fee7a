// The innermost product, on which every matrix product and convolution runs.
#pragma once

#include "kernels/simd/activation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// A tile of sums fills three quarters of the registers: 6 x 64 with AVX-512, and 6 x 16 with AVX2 or NEON. SSE2 has
// room for 2 x 16.
inline constexpr int64_t kTilePanels = kLanes == kPanel ? 4 : 1;
inline constexpr int64_t kTileRows = HWY_ARCH_X86 && kLanes == 4 ? 2 : 6;
inline constexpr int64_t kTileColumns = kTilePanels * kPanel;

// Memory that the next product will want: kTilePanels runs of `lines` cache lines, `stride` floats apart.
struct Lookahead {
  static Lookahead over(const float* data, int64_t floats) {
    const int64_t lines = ceil_div(floats, kTilePanels * kLineFloats);
    return {data, lines, lines * kLineFloats};
  }

  const float* data = nullptr;
  int64_t lines = 0;
  int64_t stride = 0;
};

// sums = clamp(left @ right + bias + addend), for a whole number of panels.
// With 16-bit integers the operands are pairs, `depth` counts those, and each row and each column has a scale.
struct BlockProduct {
  Arithmetic arithmetic = Arithmetic::kFloat;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t panels = 0;
  Rows left;  // [rows, depth]
  // Row p is panel p, as [depth, kPanel].
  Rows right;
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;
  const float* bias = nullptr;  // Null, or one for each column.
  Rows addend;                  // May be null, or the same as `sums`.
  Bounds bounds;
  MutableRows sums;
  Lookahead lookahead;
};

// Works through the columns a tile's width at a time, and for each down all the rows: so `left` should fit the level 2
// cache. The lookahead's requests are spread among the multiply-adds. From 4 rows and a depth of about 100 on, nothing
// but the rate of multiply-adds limits it.
void multiply_block(const BlockProduct& product);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
