// Weights as codes of four bits, in blocks of 32 along K, and their products with a row's signed bytes.
#pragma once

#include "kernels/simd/formats/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

inline constexpr int64_t kBlock = abi::kCodeBlock;
using UnsignedBytes = hn::Repartition<uint8_t, Floats>;
using SignedBytes = hn::Repartition<int8_t, Floats>;

// A column's word holds four codes in its low halves, and the next four in its high halves.
inline constexpr int64_t kCodesPerWord = 8;
inline constexpr int64_t kLinesPerBlock = kBlock / kCodesPerWord;
inline constexpr int64_t kBlockBytes = kLinesPerBlock * kLineBytes;

struct Halves {
  IntegerVector low;
  IntegerVector high;
};

HWY_INLINE Halves halves_of(IntegerVector bytes) {
  const IntegerVector mask = hn::Set(Integers(), 0x0F0F0F0F);
  return {hn::And(bytes, mask), hn::And(hn::ShiftRight<4>(bytes), mask)};
}

// One byte for each of a vector of columns.
HWY_INLINE IntegerVector load_column_bytes(const std::byte* from) {
  return hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<uint8_t, Integers>(), reinterpret_cast<const uint8_t*>(from)));
}

// Panels follow each other in memory, so one row reads them as one stream. It fetches this far ahead.
inline constexpr int64_t kBlocksAhead = 32;

HWY_INLINE void prefetch_codes_after(const std::byte* block) {
  CLEAVE_UNROLL
  for (int64_t line = 0; line < kLinesPerBlock; ++line)
    __builtin_prefetch(block + kBlocksAhead * kBlockBytes + line * kLineBytes);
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

using SumBlock = IntegerVector (*)(const std::byte* codes, const std::byte* row);

// Routine<kSumBlock>::multiply, with the best way to sum a block that the CPU has.
template <template <SumBlock> class Routine>
ProductRoutine routine_on_codes([[maybe_unused]] DotProducts dot_products) {
  constexpr int64_t kStripPanels = 4;
#if CLEAVE_X86_ASSEMBLY || HWY_ARCH_ARM_A64
  if (dot_products != DotProducts::kNone) return {Routine<sum_in_fours>::multiply, kStripPanels};
#endif
  return {Routine<sum_in_pairs>::multiply, kStripPanels};
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
