// The 8-bit product on the tiles. The stored weights are tiles already, so they are loaded from where they are mapped.
//
// A block is 32 x 32 sums. While the tiles work on one, the vector units finish the one before and ask for the memory
// that comes next.
#include "kernels/simd/formats/int8.h"

#include "kernels/simd/amx/emulation.h"
#include "kernels/simd/amx/micro_kernel.h"
#include "kernels/simd/formats/int8_finish.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

constexpr int64_t kStripPanels = 4;
constexpr int64_t kStepK = kLineBytes;

struct Block {
  bool has_two_row_tiles() const { return rows.size() > kAmxRows; }

  Range rows;
  int64_t panel = 0;
  bool has_two_panels = false;
};

template <class Unit>
class ByteProduct {
 public:
  explicit ByteProduct(const BlockProduct& product)
      : product_(product), steps_(product.k / kStepK), lookahead_(product.lookahead) {
    const int64_t blocks = ceil_div(product.rows, kBlockRows) * ceil_div(product.panels, 2);
    lines_per_step_ = ceil_div(lookahead_.lines, blocks * steps_);
    rows_per_step_ = ceil_div(kBlockRows, std::max<int64_t>(steps_ - 1, 1));
  }

  HWY_INLINE void run() {
    alignas(kLineBytes) std::array<std::array<int32_t, kBlockRows * kStripColumns>, 2> buffers;
    size_t turn = 0;
    for (int64_t panel = 0; panel < product_.panels; panel += 2) {
      for (int64_t top = 0; top < product_.rows; top += kBlockRows, turn ^= 1U) {
        const Block block{{top, std::min(top + kBlockRows, product_.rows)}, panel, panel + 1 < product_.panels};
        start(block);
        multiply(block);
        if (product_.carry_out.data != nullptr) {
          store(block, product_.carry_out.from(top, panel * kPanel));
          continue;
        }
        store(block, {buffers[turn].data(), kStripColumns});
        finish_rows(kBlockRows);
        unfinished_ = block;
        unfinished_sums_ = buffers[turn].data();
      }
    }
    finish_rows(kBlockRows);
  }

 private:
  // Calls visit(tile, row, column) for each tile of the block's sums.
  template <class Visit>
  static HWY_INLINE void for_each_tile(const Block& block, const Visit& visit) {
    visit(std::integral_constant<int, 0>(), 0, 0);
    if (block.has_two_panels) visit(std::integral_constant<int, 1>(), 0, kPanel);
    if (!block.has_two_row_tiles()) return;
    visit(std::integral_constant<int, 2>(), kAmxRows, 0);
    if (block.has_two_panels) visit(std::integral_constant<int, 3>(), kAmxRows, kPanel);
  }

  HWY_INLINE void start(const Block& block) const {
    const Strided<const int32_t> carry = product_.carry_in.from(block.rows.begin, block.panel * kPanel);
    for_each_tile(block, [&](auto tile, int64_t row, int64_t column) {
      if (carry.data == nullptr) return Unit::template zero<tile>();
      Unit::template load<tile>(carry.row(row) + column, carry.stride * sizeof(int32_t));
    });
  }

  static HWY_INLINE void store(const Block& block, Strided<int32_t> to) {
    for_each_tile(block, [&](auto tile, int64_t row, int64_t column) {
      Unit::template store<tile>(to.row(row) + column, to.stride * sizeof(int32_t));
    });
  }

  // The weights come from the level 1 cache, since the level 2 cache cannot deliver four tiles for four products.
  HWY_INLINE void multiply(const Block& block) {
    const int64_t stride = product_.left.stride;
    const int64_t panel_stride = product_.right.stride;
    const std::byte* rows = product_.left.row(block.rows.begin);
    const std::byte* weights = product_.right.row(block.panel);
    const bool has_two_row_tiles = block.has_two_row_tiles();
    for (int64_t step = 0; step < steps_; ++step, rows += kStepK, weights += kTileBytes) {
      Unit::template load<4>(rows, stride);
      Unit::template load_and_keep<6>(weights, kLineBytes);
      Unit::template dot_int8<0, 4, 6>();
      if (block.has_two_panels) {
        Unit::template load_and_keep<7>(weights + panel_stride, kLineBytes);
        Unit::template dot_int8<1, 4, 7>();
      }
      if (has_two_row_tiles) {
        Unit::template load<5>(rows + kAmxRows * stride, stride);
        Unit::template dot_int8<2, 5, 6>();
        if (block.has_two_panels) Unit::template dot_int8<3, 5, 7>();
      }
      look_ahead();
      // In the first step the sums of the block before have not yet arrived.
      if (step > 0) finish_rows(rows_per_step_);
    }
  }

  HWY_INLINE void look_ahead() {
    for (int64_t line = std::min(lines_per_step_, lookahead_.lines); line > 0; --line, --lookahead_.lines) {
      CLEAVE_UNROLL
      for (int64_t run = 0; run < kStripPanels; ++run) prefetch(lookahead_.data + run * lookahead_.stride);
      lookahead_.data += kLineBytes;
    }
  }

  HWY_INLINE void finish_rows(int64_t most) {
    const Range rows{unfinished_.rows.begin, std::min(unfinished_.rows.begin + most, unfinished_.rows.end)};
    if (rows.size() == 0) return;
    const int64_t column = unfinished_.panel * kPanel;
    prefetch_next_strip(product_.sums, rows, column);
    prefetch_next_strip(product_.addend, rows, column);
    const Strided<const int32_t> sums{unfinished_sums_, kStripColumns};
    unfinished_.has_two_panels ? finish_sums<2>(product_, sums, rows, column)
                               : finish_sums<1>(product_, sums, rows, column);
    unfinished_.rows.begin = rows.end;
    unfinished_sums_ += rows.size() * kStripColumns;
  }

  // A strip's share of each row is too short a run for the hardware to foresee.
  static HWY_INLINE void prefetch_next_strip(Rows tensor, Range rows, int64_t column) {
    for (int64_t row = rows.begin; row < rows.end && tensor.data != nullptr; ++row) {
      prefetch(tensor.row(row) + column + kStripPanels * kPanel);
      prefetch(tensor.row(row) + column + kStripPanels * kPanel + kLineFloats);
    }
  }

  const BlockProduct& product_;
  int64_t steps_;
  Lookahead lookahead_;
  int64_t lines_per_step_;
  int64_t rows_per_step_;
  // The rows of the block before that have still to be finished.
  Block unfinished_;
  const int32_t* unfinished_sums_ = nullptr;
};

template <class Unit>
HWY_FLATTEN void multiply_bytes(const BlockProduct& product) {
  ByteProduct<Unit>(product).run();
}

}  // namespace

ProductRoutine int8_routine(Tiles::Unit unit) {
  return {unit == Tiles::kHardware ? multiply_bytes<NativeTiles> : multiply_bytes<EmulatedTiles>, kStripPanels};
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
