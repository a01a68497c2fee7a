// A product kernel: how one number format is packed and multiplied on one instruction set. The blocked product,
// Winograd's method and attention know a format only through this description, and count its operands in bytes.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Memory that will be wanted next: a run of `lines` cache lines for each panel of a strip, `stride` bytes apart.
struct Lookahead {
  const std::byte* data = nullptr;
  int64_t lines = 0;
  int64_t stride = 0;
};

// A row of floats may lie in several equal runs, `stride` bytes apart.
struct Runs {
  int64_t count = 1;
  int64_t stride = 0;
};

class Nonzeros;

// sums = clamp(left @ right + bias + addend)
struct BlockProduct {
  int64_t columns() const { return (panels - 1) * kPanel + last_columns; }

  int64_t rows = 0;
  // Of each run.
  int64_t k = 0;
  int64_t panels = 0;
  // Those of the last panel. There can be fewer only for a kernel that takes ragged columns.
  int64_t last_columns = kPanel;
  // Whether a few last columns of floats may be dot products.
  bool may_use_dot_products = true;
  PackedRows left;
  Runs runs;
  // Unless this is null, the zeros of `left` are skipped.
  const Nonzeros* nonzeros = nullptr;
  // Row p is panel p.
  PackedRows right;
  // For a format in blocks, row p has those of panel p.
  PackedRows blocks;
  Rows block_scales;
  // For integers. Paired floats have only the first.
  const float* row_scales = nullptr;
  const float* column_scales = nullptr;

  // For a kernel that carries its sums: what stands for 0 in `left`, which is taken out through the columns' sums.
  int32_t zero_point = 0;
  const int32_t* column_sums = nullptr;
  // Null, or the integer sums over the earlier parts of K.
  Strided<const int32_t> carry_in;
  // Unless this is null, the integer sums go here and nothing else is done with them. It may be `carry_in`.
  Strided<int32_t> carry_out;

  const float* bias = nullptr;  // Null, or one for each column.
  Rows addend;                  // May be null, or the same as `sums`.
  Bounds bounds;
  MutableRows sums;
  Lookahead lookahead;
};

// A routine works through the columns a strip at a time, and for each down all the rows, so `left` should fit the
// level 2 cache. It spreads the lookahead's requests among its multiply-adds.
struct ProductRoutine {
  void (*multiply)(const BlockProduct& product);
  int64_t strip_panels;

  int64_t strip_columns() const { return strip_panels * kPanel; }
  Lookahead lookahead_over(const void* data, int64_t bytes) const {
    const int64_t lines = ceil_div(bytes, strip_panels * kLineBytes);
    return {static_cast<const std::byte*>(data), lines, lines * kLineBytes};
  }
};

// Bytes that stand for (byte - 128) * factor / abi::int8::kRescalingUnit. The largest factor leaves them as they are.
struct ByteRun {
  const uint8_t* bytes;
  int64_t count;
  int16_t factor = INT16_MAX;
};

struct ProductKernel {
  // K with its padding. Small products of floats would feel the divisions here and in `lines`.
  int64_t padded(int64_t k) const { return k_padding > 1 ? round_up(k, k_padding) : k; }
  // The size of a part of K: in the lines of a panel, in its bytes, and in the bytes of a left row.
  int64_t lines(int64_t k) const { return k_per_line > 1 ? ceil_div(padded(k), k_per_line) : padded(k); }
  int64_t panel_bytes(int64_t k) const { return lines(k) * kLineBytes; }
  int64_t row_bytes(int64_t k) const { return lines(k) * k_per_line * left_element_bytes; }
  // The entries that a part of K has in a panel's `blocks`.
  int64_t block_entries(int64_t k) const { return ceil_div(padded(k), k_per_block) * kPanel; }
  // Otherwise the operands are floats, which are multiplied where they lie.
  bool packs() const { return pack_rows != nullptr; }
  // Whether rows of bytes with 128 for 0 are in its form already.
  bool takes_unsigned_bytes() const { return zero_point == 128 && row_unit == 1; }

  const ProductRoutine& routine_for(int64_t rows) const { return rows == 1 ? row : block; }
  void multiply(const BlockProduct& product) const {
    if (product.nonzeros != nullptr) return multiply_nonzeros(product);
    expand_panels != nullptr ? multiply_expanded(product) : routine_for(product.rows).multiply(product);
  }
  void multiply_expanded(BlockProduct product) const;

  // The layout.
  int64_t k_per_line = 1;
  int64_t k_padding = 1;
  int64_t left_element_bytes = kFloatBytes;
  // What a packed row holds after its elements.
  int64_t row_trailer_bytes = 0;
  // 0 unless the format is in blocks.
  int64_t k_per_block = 0;
  // K may be cut at multiples of this.
  int64_t k_unit = 2 * kLineFloats;
  // Whether a row has one scale for all of K, so that the sums of K's parts are added up as integers.
  bool carries_sums = false;
  // What packing adds to each integer of a row.
  int32_t zero_point = 0;

  bool takes_ragged_columns = false;
  // The rows of a tile of sums.
  int64_t tile_rows = 0;
  // The routines read and carry a whole multiple of this many rows, which must have room.
  int64_t row_unit = 1;
  // If the weights stay in the level 2 cache, so many rows at a time go past them. 0 for as many as fit beside them.
  int64_t rows_past_cached_weights = 0;
  int64_t multiply_adds_per_cycle = 0;
  // The routines run within an amx::TileScope of this unit.
  Tiles::Unit tiles = Tiles::kNone;
  ProductRoutine block;
  // For a single row, where the time goes to reading the weights.
  ProductRoutine row;
  // Null, or a routine that gives the same sums from a product's `nonzeros`.
  void (*multiply_nonzeros)(const BlockProduct& product) = nullptr;

  // Packs rows of `k` floats, and writes each one's scale to its row of `scales`. A row that holds an infinity or a NaN
  // gets the scale NaN. It may read a row twice, so a row should fit the level 1 cache, and may write up to a whole
  // line.
  void (*pack_rows)(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                    MutableRows scales) = nullptr;
  // Rounds `count` floats, times `factor`, into a part of a left row. It reads and writes up to a multiple of
  // k_padding.
  void (*round_run)(const float* from, int64_t count, float factor, std::byte* to) = nullptr;
  // Rounds one run after another into a part of a left row. Each is a multiple of k_padding long.
  void (*rescale_runs)(std::span<const ByteRun> runs, std::byte* to) = nullptr;
  // Packs a panel [K, kPanel] of a right operand that is known only while running, and writes its kPanel scales.
  void (*pack_panel)(const float* from, int64_t k, std::byte* to, float* scales) = nullptr;
  // If there is such a routine, the weights are stored more compactly than the others take them. It writes a product's
  // panels with `expanded_k_per_line` numbers to a column's word.
  void (*expand_panels)(const BlockProduct& product, MutablePackedRows to) = nullptr;
  int64_t expanded_k_per_line = 1;
  // Turns stored weights into panels of floats. If there is such a routine, a product that meets an infinity or a NaN
  // is done again in floats.
  void (*unpack_panels)(const Weights& weights, int64_t panels, int64_t k, float* to) = nullptr;
};

inline ProductKernel product_kernel(const NumberFormat* format, const Extensions& extensions, int64_t rows = 0) {
  return format->CLEAVE_ISA(extensions, rows);
}

// The kernel of the format kFloat, but that it skips no zeros. Other formats borrow its routines.
const ProductKernel& float_kernel();

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
