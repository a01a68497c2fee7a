// The innermost product on the tiles: up to 32 rows by 32 columns.
//
// Each number is split into a high and a low part, and three of the four products of the parts are taken: low times low
// is left out. A step of K is what one tile row holds, so in every format a step costs each 16 x 16 sums three
// instructions of 16 cycles. Its callers do not know whether the tiles are real or emulated.
#pragma once

#include "kernels/simd/amx/instructions.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

enum class Format : uint8_t {
  // A float is two bfloat16, and the sums are floats. A product is right to about 4e-6.
  kBf16x3,
  // The same without the low parts of the left operand, which is then right to about 2e-3.
  kBf16x2,
  // A 16-bit integer is two signed bytes. The sums are two planes of int32, which weigh 65,536 and 256.
  kInt8x3,
};

constexpr int64_t step_k(Format format) { return format == Format::kInt8x3 ? 64 : 32; }
// The lines of a stored panel that a part of K takes.
constexpr int64_t lines_of(int64_t k, Format format) { return format == Format::kInt8x3 ? ceil_div(k, 2) : k; }

// The block of sums.
inline constexpr int64_t kBlockRows = 2 * kAmxRows;
inline constexpr int64_t kStripColumns = 2 * kPanel;
inline constexpr int64_t kPlaneSums = kBlockRows * kStripColumns;
inline constexpr int64_t kPlaneBytes = kPlaneSums * kFloatBytes;

// A step of one left row is a line of high parts and then one of low parts.
inline constexpr int64_t kLeftStepBytes = 2 * kLineBytes;
// A step of a right strip is four tiles: the high and the low parts of one panel, and then those of the next.
inline constexpr int64_t kRightPanelBytes = 2 * kTileBytes;
inline constexpr int64_t kRightStepBytes = 2 * kRightPanelBytes;

struct TileProduct {
  Format format = Format::kBf16x3;
  int64_t row_tiles = 2;  // 1 or 2
  int64_t panels = 2;     // 1 or 2
  int64_t steps = 0;
  // The first row of each tile of rows.
  std::array<const std::byte*, 2> left{};
  int64_t left_stride = 0;
  // Where each step lies in a row. If it is null, they follow one another.
  const int64_t* left_offsets = nullptr;
  const std::byte* right = nullptr;
  // What the sums start from: null for zeros. It has the layout of `sums`, and may be the same.
  const std::byte* addend = nullptr;
  // Floats or integers. A second plane lies kPlaneBytes further on.
  MutablePackedRows sums;
};

// Gives the thread's tiles our configuration while it lives, and then puts back the one that it found. Other libraries
// use the tiles on the same threads, and some trust that their configuration lasts.
class TileScope {
 public:
  explicit TileScope(Tiles::Unit unit);
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
  ~TileScope();

  // Calls `meanwhile` steps * row_tiles times, between the tile instructions. About a hundred vector instructions in
  // each call cost no time.
  void multiply(const TileProduct& product, FunctionRef<void()> meanwhile) const;

 private:
  Tiles::Unit unit_;
  TileConfig found_;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
