// vpmaddubsw multiplies twice as many numbers as vpmaddwd, but adds them in pairs into 16 bits. That would saturate
// with weights of a whole byte. Here it meets only `code - zero point`, and a block's step comes in as the sums are
// widened.
//
// The instruction takes the row unsigned, with 128 for 0. A block's sums may then wrap around, but they start without
// what that 128 adds, and so end on their true values: sixteen products of at most 128 * 15.
#include "operators/linear_int4/pairs_kernel.h"

#include "kernels/simd/formats/codes.h"
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/formats/int8_finish.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
#if CLEAVE_X86_ASSEMBLY
namespace {

// An expanded block of a panel has a line for each word of a row, then one for the sums' starts and one for the steps.
constexpr int64_t kWordsPerBlock = kBlock / 4;
constexpr int64_t kStartsOffset = kWordsPerBlock * kLineBytes;
constexpr int64_t kStepsOffset = kStartsOffset + kLineBytes;
constexpr int64_t kExpandedBlockBytes = kStepsOffset + kLineBytes;

HWY_FLATTEN void expand_to_differences(const BlockProduct& product, MutablePackedRows to) {
  for (int64_t panel = 0; panel < product.panels; ++panel) {
    for (int64_t block = 0; block < product.k / kBlock; ++block) {
      prefetch(product.blocks.row(panel + product.panels) + block * kPanel);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectorsPerPanel; ++v) {
        const std::byte* codes = product.right.row(panel) + block * kBlockBytes + v * kVectorBytes;
        std::byte* expanded = to.row(panel) + block * kExpandedBlockBytes + v * kVectorBytes;
        const Halves shared = halves_of(load_column_bytes(product.blocks.row(panel) + block * kPanel + v * kLanes));
        const auto zero_points = hn::BitCast(SignedBytes(), hn::Mul(shared.high, hn::Set(Integers(), 0x01010101)));
        auto totals = hn::Zero(SignedBytes());
        const auto write = [&](IntegerVector four_codes, int64_t word) {
          const auto differences = hn::Sub(hn::BitCast(SignedBytes(), four_codes), zero_points);
          store_bytes(differences, expanded + word * kLineBytes);
          totals = hn::Add(totals, differences);
        };
        CLEAVE_UNROLL
        for (int64_t line = 0; line < kLinesPerBlock; ++line) {
          const Halves halves = halves_of(load_as(Integers(), codes + line * kLineBytes));
          write(halves.low, 2 * line);
          write(halves.high, 2 * line + 1);
        }
        const auto excess = hn::SatWidenMulPairwiseAdd(Shorts(), hn::Set(UnsignedBytes(), 128), totals);
        store_bytes(hn::Neg(excess), expanded + kStartsOffset);
        store_bytes(hn::Or(shared.low, hn::ShiftLeft<16>(shared.low)), expanded + kStepsOffset);
      }
    }
  }
}

HWY_INLINE void add_byte_pairs(IntegerVector& sums, IntegerVector unsigned_bytes, IntegerVector signed_bytes) {
  IntegerVector products;
  asm volatile("vpmaddubsw %3, %2, %1; vpaddw %1, %0, %0"
               : "+v"(sums.raw), "=&v"(products.raw)
               : "v"(unsigned_bytes.raw), "v"(signed_bytes.raw));
}

// The 16-bit sums fill the registers, so the wide ones wait in the level 1 cache.
template <int64_t kPanels>
HWY_NOINLINE HWY_FLATTEN void add_blocks(PackedRows left, PackedRows right, int64_t blocks, Strided<int32_t> totals,
                                         Prefetcher& prefetcher) {
  const auto line_at = [&](int64_t offset, int64_t column) {
    return load_as(Integers(), right.row(column / kPanel) + offset + column % kPanel * kFloatBytes);
  };
  for (; blocks > 0; --blocks, left.data += kBlock, right.data += kExpandedBlockBytes) {
    prefetcher.run_round<kTilePanels>();
    Tile<Integers, kTileRows, kPanels> tile;
    tile.for_each_sum([&](IntegerVector& sums, int64_t, int64_t column) { sums = line_at(kStartsOffset, column); });
    CLEAVE_UNROLL
    for (int64_t word = 0; word < kWordsPerBlock; ++word) {
      tile.add_outer_product(left.from(0, 4 * word), right.from(0, word * kLineBytes), std::identity(), add_byte_pairs);
    }
    tile.for_each_sum([&](IntegerVector& sums, int64_t row, int64_t column) {
      IntegerVector total = hn::LoadU(Integers(), totals.row(row) + column);
      add_pair_products(total, sums, line_at(kStepsOffset, column));
      hn::StoreU(total, Integers(), totals.row(row) + column);
    });
  }
}

template <int64_t kPanels>
HWY_INLINE void multiply_strip_in_pairs(const BlockProduct& product, int64_t panel, Prefetcher& prefetcher) {
  constexpr int64_t kColumns = kPanels * kPanel;
  const int64_t column = panel * kPanel;
  alignas(kLineBytes) std::array<int32_t, kTileRows * kColumns> memory;
  const Strided<int32_t> totals{memory.data(), kColumns};
  for (int64_t top = 0; top < product.rows; top += kTileRows) {
    const Range rows{top, std::min(top + kTileRows, product.rows)};
    memory.fill(0);
    for (int64_t row = top; product.carry_in.data != nullptr && row < rows.end; ++row)
      std::copy_n(product.carry_in.row(row) + column, kColumns, totals.row(row - top));
    add_blocks<kPanels>(product.left.from(top, 0), product.right.from(panel, 0), product.k / kBlock, totals,
                        prefetcher);
    if (product.carry_out.data == nullptr) finish_sums<kPanels>(product, {memory.data(), kColumns}, rows, column);
    for (int64_t row = top; product.carry_out.data != nullptr && row < rows.end; ++row)
      std::copy_n(totals.row(row - top), kColumns, product.carry_out.row(row) + column);
  }
}

HWY_FLATTEN void multiply_in_pairs(const BlockProduct& product) {
  Prefetcher prefetcher(product.lookahead, product.right.data, ceil_div(product.rows, kTileRows) * product.k / kBlock);
  int64_t panel = 0;
  for (; panel + kTilePanels <= product.panels; panel += kTilePanels)
    multiply_strip_in_pairs<kTilePanels>(product, panel, prefetcher);
  for (; panel < product.panels; ++panel) multiply_strip_in_pairs<1>(product, panel, prefetcher);
}

}  // namespace

ProductKernel int4_pairs_kernel() {
  constexpr ProductRoutine kRoutine{multiply_in_pairs, kTilePanels};
  return {.k_padding = abi::int8::kPaddedTo,
          .left_element_bytes = 1,
          .k_unit = abi::int8::kPaddedTo,
          .carries_sums = true,
          .tile_rows = kTileRows,
          .row_unit = kTileRows,
          .multiply_adds_per_cycle = 4 * kLanes,
          .block = kRoutine,
          .row = kRoutine,
          .pack_rows = pack_unsigned_rows,
          .expand_panels = expand_to_differences,
          .expanded_k_per_line = kBlock * kLineBytes / kExpandedBlockBytes};
}
#endif

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
