// The product kernels for 4-bit weights, which stand for bytes: see abi::int4. Both give the sums that those bytes
// would.
//
// Many rows take the 8-bit kernel, for which each strip is expanded once. One or two multiply the codes where they lie,
// at about 10 bytes of weights a cycle with AVX-512, so that memory limits them.
#include "kernels/simd/formats/byte_products.h"
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/formats/int8_finish.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

using abi::int4::kBlock;
using UnsignedBytes = hn::Repartition<uint8_t, Floats>;
using SignedBytes = hn::Repartition<int8_t, Floats>;

// A column's word holds four codes in its low halves, and the next four in its high halves.
constexpr int64_t kCodesPerWord = 8;
constexpr int64_t kLinesPerBlock = kBlock / kCodesPerWord;
constexpr int64_t kBlockBytes = kLinesPerBlock * kLineBytes;

struct Halves {
  IntegerVector low;
  IntegerVector high;
};

HWY_INLINE Halves halves_of(IntegerVector bytes) {
  const IntegerVector mask = hn::Set(Integers(), 0x0F0F0F0F);
  return {hn::And(bytes, mask), hn::And(hn::ShiftRight<4>(bytes), mask)};
}

// For a vector of columns: the steps are the low halves, and the zero points the high ones.
HWY_INLINE Halves load_block(const std::byte* from) {
  const hn::Rebind<uint8_t, Integers> bytes;
  return halves_of(hn::PromoteTo(Integers(), hn::LoadU(bytes, reinterpret_cast<const uint8_t*>(from))));
}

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

HWY_INLINE IntegerVector splat_word(const std::byte* from) {
  int32_t word = 0;
  std::memcpy(&word, from, sizeof(word));
  return hn::Set(Integers(), word);
}

// Calls add(four codes of each column, the four bytes of the row that they meet) over one block.
template <class Add>
HWY_INLINE void for_each_word(const std::byte* codes, const std::byte* row, const Add& add) {
  CLEAVE_UNROLL
  for (int64_t line = 0; line < kLinesPerBlock; ++line) {
    const Halves halves = halves_of(load_as(Integers(), codes + line * kLineBytes));
    add(halves.low, splat_word(row + line * kCodesPerWord));
    add(halves.high, splat_word(row + line * kCodesPerWord + kCodesPerWord / 2));
  }
}

// Sixteen products of a code and a byte fit 16 bits, so nothing saturates.
HWY_INLINE IntegerVector sum_in_pairs(const std::byte* codes, const std::byte* row) {
  auto pairs = hn::Zero(Shorts());
  for_each_word(codes, row, [&](IntegerVector weights, IntegerVector bytes) {
    pairs = hn::Add(pairs, hn::SatWidenMulPairwiseAdd(Shorts(), hn::BitCast(UnsignedBytes(), weights),
                                                      hn::BitCast(SignedBytes(), bytes)));
  });
  return hn::WidenMulPairwiseAdd(Integers(), pairs, hn::Set(Shorts(), 1));
}

#if CLEAVE_X86_ASSEMBLY || HWY_ARCH_ARM_A64
HWY_INLINE IntegerVector sum_in_fours(const std::byte* codes, const std::byte* row) {
  IntegerVector sum = hn::Zero(Integers());
  for_each_word(codes, row,
                [&](IntegerVector weights, IntegerVector bytes) { add_byte_products(sum, weights, bytes); });
  return sum;
}
#endif

// The panels follow each other in memory, so it reads one stream, and fetches ahead along that.
template <IntegerVector (*kSumBlock)(const std::byte* codes, const std::byte* row)>
HWY_FLATTEN void multiply_codes(const BlockProduct& product) {
  constexpr int64_t kBlocksAhead = 16;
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
        CLEAVE_UNROLL
        for (int64_t line = 0; line < kLinesPerBlock; ++line)
          prefetch(codes + kBlocksAhead * kBlockBytes + line * kLineBytes);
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

ProductKernel kernel_on_codes([[maybe_unused]] DotProducts dot_products) {
  constexpr int64_t kStripPanels = 4;
  ProductRoutine routine{multiply_codes<sum_in_pairs>, kStripPanels};
#if CLEAVE_X86_ASSEMBLY || HWY_ARCH_ARM_A64
  if (dot_products != DotProducts::kNone) routine.multiply = multiply_codes<sum_in_fours>;
#endif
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

}  // namespace

ProductKernel int4_kernel(const Extensions& extensions, int64_t rows) {
  constexpr int64_t kMostRowsOnCodes = 2;
  ProductKernel kernel =
      rows <= kMostRowsOnCodes ? kernel_on_codes(extensions.dot_products) : expanding(int8_kernel(extensions, rows));
  kernel.k_per_line = kCodesPerWord;
  kernel.k_per_block = kBlock;
  kernel.bytes_per_block = kPanel;
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
