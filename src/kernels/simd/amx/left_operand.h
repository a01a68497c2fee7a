// What the product on the tiles asks of its left operand: blocks of split rows, and the weights that each step meets.
#pragma once

#include <cmath>
#include <vector>

#include "kernels/simd/amx/pace.h"
#include "kernels/simd/amx/split.h"
#include "kernels/simd/winograd_schemes.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// Winograd's F(4, 3).
using Scheme = SmallTiles;

// Weights that are a weighted sum of those of up to four taps of a window.
struct TapMix {
  void add(int64_t line_offset, float factor) {
    lines[count] = line_offset;
    factors[count] = factor;
    shares[count++] = static_cast<int16_t>(std::lround(factor / total * kWholeShare));
  }
  // By how much the mixed integers are too small.
  float integer_scale() const { return total * 32768 / kWholeShare; }

  // In units of 1 / 32,768. It is just under 1, so that after rounding the sum still fits two bytes.
  static constexpr float kWholeShare = 32760;

  // No less than the sum of the factors' magnitudes. It is set first.
  float total = 0;
  int64_t count = 0;
  std::array<int64_t, 4> lines{};
  std::array<float, 4> factors{};
  // The factors for integers.
  std::array<int16_t, 4> shares{};
  bool is_in_cache = false;
};

// The lines of each panel that one step meets. It is padded with zeros.
struct WeightLines {
  int64_t first = 0;
  int64_t count = 0;
  // Null for the stored weights as they are.
  const TapMix* mix = nullptr;
};

// Some rows of the left operand and a part of K, split for the tiles.
struct LeftBlock {
  static constexpr int64_t kNoRow = -1;

  int64_t tiles() const { return std::ssize(tile_starts); }
  int64_t steps() const { return std::ssize(step_offsets); }
  // For one tap, whose pixel is at `offset` and whose weights start at `first_line`.
  void add_steps(int64_t offset, int64_t first_line, Range lines, const TapMix* mix = nullptr) {
    for (int64_t line = lines.begin; line < lines.end; line += kStepWords, offset += kLeftStepBytes) {
      step_offsets.push_back(offset);
      weight_lines.push_back({first_line + line, std::min(kStepWords, lines.end - line), mix});
    }
  }

  std::vector<const std::byte*> tile_starts;
  // From one row of a tile to the next.
  int64_t stride = 0;
  // For each row of each tile: its row of the output, or kNoRow if it only fills the tile; and with integers its scale.
  std::vector<int64_t> output_rows;
  std::vector<float> scales;
  // For each step: where it lies in a row, and its weights.
  std::vector<int64_t> step_offsets;
  std::vector<WeightLines> weight_lines;
};

constexpr int64_t outputs_per_row(int64_t points) { return points == 1 ? 1 : Scheme::kTileSide; }

// A left operand, cut into blocks that fit the level 2 cache. A block has the same tiles for each part of K.
class LeftOperand {
 public:
  struct Plan {
    int64_t row_blocks = 1;
    int64_t k_blocks = 1;
    // Of any one block.
    int64_t most_tiles = 0;
    int64_t most_steps = 0;
    int64_t most_bytes = 0;
    // With Winograd's method the steps fall into this many equal runs, each with sums of its own. A pair of tiles then
    // has four rows of outputs for each of its rows, and one scale for each point.
    int64_t points = 1;
    // Whether all blocks of rows meet the same weights.
    bool shares_weights = true;
  };

  LeftOperand() = default;
  LeftOperand(const LeftOperand&) = delete;
  LeftOperand& operator=(const LeftOperand&) = delete;
  virtual ~LeftOperand() = default;

  virtual Plan plan() const = 0;
  // May write to `room`, which has most_bytes.
  virtual void pack(int64_t row_block, int64_t k_block, std::byte* room, LeftBlock& block) const = 0;
  // What `pack` will read, as far as it knows.
  virtual Runs input_of(int64_t row_block, int64_t k_block) const = 0;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
