// The product kernels for 4-bit weights, which stand for bytes. All give the sums that those bytes
// would.
//
// Many rows take the 8-bit kernel or that of pairs_kernel.cc, for which each strip is expanded once. One or two
// multiply the codes where they lie, at about 10 bytes of weights a cycle with AVX-512, so that memory limits them.
#include "operators/linear_int4/kernel.h"

#include "kernels/simd/formats/codes.h"
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/formats/int8_finish.h"
#include "operators/linear_int4/pairs_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// For a vector of columns: the steps are the low halves, and the zero points the high ones.
HWY_INLINE Halves load_block(const std::byte* from) { return halves_of(load_column_bytes(from)); }

HWY_FLATTEN void expand_panels(const BlockProduct& product, MutablePackedRows to) {
  for (int64_t panel = 0; panel < product.panels; ++panel) {
    for (int64_t block = 0; block < product.k / kBlock; ++block) {
      const std::byte* codes = product.right.row(panel) + block * kBlockBytes;
      std::byte* bytes = to.row(panel) + 2 * block * kBlockBytes;
      prefetch(product.blocks.row(panel + product.panels) + block * kPanel);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectorsPerPanel; ++v) {
        const Halves shared = load_block(product.blocks.row(panel) + block * kPanel + v * kLanes);
        // No product of a code and a step passes a byte, so one multiplication of 16 bits serves two.
        const auto steps = hn::BitCast(Shorts(), hn::Or(shared.low, hn::ShiftLeft<16>(shared.low)));
        const auto times_step = [&](IntegerVector four_codes) {
          return hn::BitCast(UnsignedBytes(), hn::Mul(hn::BitCast(Shorts(), four_codes), steps));
        };
        const auto offsets = times_step(hn::Mul(shared.high, hn::Set(Integers(), 0x01010101)));
        CLEAVE_UNROLL
        for (int64_t line = 0; line < kLinesPerBlock; ++line) {
          const Halves halves = halves_of(load_as(Integers(), codes + line * kLineBytes + v * kVectorBytes));
          std::byte* first = bytes + 2 * line * kLineBytes + v * kVectorBytes;
          store_bytes(hn::Sub(times_step(halves.low), offsets), first);
          store_bytes(hn::Sub(times_step(halves.high), offsets), first + kLineBytes);
        }
      }
    }
  }
}

// Each block of a row has a cache line: its signed bytes, and then their sum, which takes out the zero points.
void pack_rows_in_blocks(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                         MutableRows scales) {
  pack_signed_rows(quantiser, from, rows, k, to, scales);
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t block = round_up(k, abi::int8::kPaddedTo) / kBlock - 1; block >= 0; --block) {
      std::array<int8_t, kBlock> bytes;
      std::memcpy(bytes.data(), to.row(row) + block * kBlock, kBlock);
      int32_t sum = 0;
      for (const int8_t byte : bytes) sum += byte;
      std::memcpy(to.row(row) + block * kLineBytes, bytes.data(), kBlock);
      std::memcpy(to.row(row) + block * kLineBytes + kBlock, &sum, sizeof(sum));
    }
  }
}

template <SumBlock kSumBlock>
struct OnCodes {
  static void multiply(const BlockProduct& product);
};

template <SumBlock kSumBlock>
HWY_FLATTEN void OnCodes<kSumBlock>::multiply(const BlockProduct& product) {
  for (int64_t panel = 0; panel < product.panels; ++panel) {
    const int64_t column = panel * kPanel;
    for (int64_t row = 0; row < product.rows; ++row) {
      const int32_t* carry = product.carry_in.from(row, column).data;
      std::array<IntegerVector, kVectorsPerPanel> totals;
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectorsPerPanel; ++v)
        totals[v] = carry != nullptr ? hn::LoadU(Integers(), carry + v * kLanes) : hn::Zero(Integers());
      const std::byte* codes = product.right.row(panel);
      const std::byte* blocks = product.blocks.row(panel);
      const std::byte* bytes = product.left.row(row);
      for (int64_t k = 0; k < product.k; k += kBlock, codes += kBlockBytes, blocks += kPanel, bytes += kLineBytes) {
        prefetch_codes_after(codes);
        prefetch(blocks + 2 * kBlocksAhead * kPanel);
        CLEAVE_UNROLL
        for (int64_t v = 0; v < kVectorsPerPanel; ++v) {
          const Halves shared = load_block(blocks + v * kLanes);
          const IntegerVector excess = hn::Mul(shared.high, splat_word(bytes + kBlock));
          const IntegerVector sum = hn::Sub(kSumBlock(codes + v * kVectorBytes, bytes), excess);
          totals[v] = hn::Add(totals[v], hn::Mul(sum, shared.low));
        }
      }
      std::array<int32_t, kPanel> sums;
      int32_t* to = product.carry_out.data != nullptr ? product.carry_out.row(row) + column : sums.data();
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectorsPerPanel; ++v) hn::StoreU(totals[v], Integers(), to + v * kLanes);
      if (product.carry_out.data == nullptr) finish_sums<1>(product, {to, kPanel}, {row, row + 1}, column);
    }
  }
}

ProductKernel kernel_on_codes(DotProducts dot_products) {
  const ProductRoutine routine = routine_on_codes<OnCodes>(dot_products);
  return {.k_padding = abi::int8::kPaddedTo,
          .left_element_bytes = kLineBytes / kBlock,
          .k_unit = abi::int8::kPaddedTo,
          .carries_sums = true,
          .tile_rows = kTileRows,
          .multiply_adds_per_cycle = 2 * kLanes,
          .block = routine,
          .row = routine,
          .pack_rows = pack_rows_in_blocks};
}

ProductKernel expanding(ProductKernel kernel) {
  kernel.expand_panels = expand_panels;
  kernel.expanded_k_per_line = kernel.k_per_line;
  // Each pass of rows would expand the weights again.
  kernel.rows_past_cached_weights = 0;
  return kernel;
}

ProductKernel kernel_for_many_rows(const Extensions& extensions, int64_t rows) {
  const ProductKernel bytes = int8_kernel(extensions, rows);
#if CLEAVE_X86_ASSEMBLY
  if (bytes.tiles == Tiles::kNone && extensions.dot_products == DotProducts::kNone) return int4_pairs_kernel();
#endif
  return expanding(bytes);
}

}  // namespace

ProductKernel int4_kernel(const Extensions& extensions, int64_t rows) {
  constexpr int64_t kMostRowsOnCodes = 2;
  ProductKernel kernel =
      rows <= kMostRowsOnCodes ? kernel_on_codes(extensions.dot_products) : kernel_for_many_rows(extensions, rows);
  kernel.k_per_line = kCodesPerWord;
  kernel.k_per_block = kBlock;
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
