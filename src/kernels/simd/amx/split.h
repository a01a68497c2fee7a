// Splits numbers into the high and low parts that the tiles multiply.
//
// A step of K is 32 words: floats, or pairs of 16-bit integers. Words j and j + 16 together give word j of the high
// parts and word j of the low parts. Both operands follow that order, so no number has to cross the lanes of a vector.
#pragma once

#include <atomic>
#include <bit>

#include "kernels/simd/amx/micro_kernel.h"
#include "kernels/simd/formats/int16.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

using Halves = hn::Repartition<uint16_t, Floats>;

inline constexpr int64_t kStepWords = 32;
inline constexpr int64_t kHalfStep = kStepWords / 2;
// 127 * 256 + 127, the largest integer that two signed bytes hold.
inline constexpr float kLargestOfTwoBytes = 32639;

HWY_INLINE WordVector bits_of(Vector x) { return hn::BitCast(Words(), x); }
HWY_INLINE void store_words(WordVector words, std::byte* line, int64_t lane) {
  store_bytes(words, line + lane * kFloatBytes);
}

// Whether the tiles take these weights in two parts. Bytes go whole, through a ProductKernel.
inline bool is_split(const Weights& weights) { return weights.format == &kFloat || weights.format == &kInt16; }

// For weights that are split.
inline Format format_of(const Weights& weights) {
  return weights.format == &kFloat ? Format::kBf16x3 : Format::kInt8x3;
}

// An Activation or a Program, which need be no more exact than the products beside it.
template <class Functions>
Functions as_exact_as(const Weights& weights, Functions functions) {
  functions.is_rough = format_of(weights) == Format::kInt8x3;
  return functions;
}

struct Parts {
  WordVector high;
  WordVector low;
};

// The upper half of each word of both.
HWY_INLINE WordVector upper_halves(WordVector first, WordVector second) {
  return hn::OrAnd(hn::ShiftRight<16>(first), second, hn::Set(Words(), 0xFFFF0000U));
}

// The nearest bfloat16, by Veltkamp's splitting. An infinity, and any number above 5e33, gives NaN or an infinity.
HWY_INLINE Vector leading_bits(Vector x) { return hn::NegMulAdd(x, splat(65536), hn::Mul(x, splat(65537))); }

HWY_INLINE Parts split_floats(Vector first, Vector second) {
  const Vector first_high = leading_bits(first);
  const Vector second_high = leading_bits(second);
  const auto rounded = [](Vector rest) { return hn::Add(bits_of(rest), hn::Set(Words(), 0x8000U)); };
  return {upper_halves(bits_of(first_high), bits_of(second_high)),
          upper_halves(rounded(hn::Sub(first, first_high)), rounded(hn::Sub(second, second_high)))};
}

// Each integer, of at most kLargestOfTwoBytes, is 256 * high + low.
HWY_INLINE Parts split_pairs(hn::Vec<Halves> first, hn::Vec<Halves> second) {
  const auto half = hn::Set(Halves(), 128);
  const auto high =
      hn::OrAnd(hn::ShiftRight<8>(hn::Add(first, half)), hn::Add(second, half), hn::Set(Halves(), 0xFF00));
  const auto low = hn::OrAnd(hn::ShiftLeft<8>(second), first, hn::Set(Halves(), 0x00FF));
  return {hn::BitCast(Words(), high), hn::BitCast(Words(), low)};
}

// Finds out whether one call's numbers stay where split products are as good as stated. The tiles read a denormal part
// as 0, and an infinity has no parts. The tasks of a call share it.
class RangeCheck {
 public:
  void note_operands(const Largest& largest) { raise(operands_, largest.bits()); }
  // For a right operand that is computed too.
  void note_right_operands(const Largest& largest) { raise(right_operands_, largest.bits()); }
  void note_sums(const Largest& largest) { raise(sums_, largest.bits()); }
  // With operands in this range, weights whose parts are denormal can only give sums below it.
  bool holds() const {
    return is_within(operands_, 0x1p-60F, 0x1p60F) && is_within(right_operands_, 0x1p-60F, 0x1p60F) &&
           is_within(sums_, 0x1p-80F, 0x1p126F);
  }

 private:
  static void raise(std::atomic<uint32_t>& largest, uint32_t bits) {
    uint32_t seen = largest.load();
    while (seen < bits && !largest.compare_exchange_weak(seen, bits)) {
    }
  }

  static bool is_within(uint32_t bits, float least, float greatest) {
    const auto magnitude = std::bit_cast<float>(bits);
    return bits == 0 || (magnitude >= least && magnitude <= greatest);
  }

  std::atomic<uint32_t> operands_ = 0;
  std::atomic<uint32_t> right_operands_ = 0;
  std::atomic<uint32_t> sums_ = 0;
};

// Calls body(to, read) for each step of a left row. read(i) gives the floats from i on within the
// step, with zeros past the row's end, and `to` is where that step goes.
template <int64_t kStepK, class Body>
HWY_INLINE void for_each_step(const float* row, int64_t count, std::byte* to, const Body& body) {
  for (; count >= kStepK; count -= kStepK, row += kStepK, to += kLeftStepBytes) {
    body(to, [row](int64_t i) { return load(row + i); });
  }
  if (count > 0) body(to, [row, count](int64_t i) { return load_until(row, i, count); });
}

HWY_INLINE void store_left(const Parts& parts, std::byte* step, int64_t lane) {
  store_words(parts.high, step, lane);
  store_words(parts.low, step + kLineBytes, lane);
}

// Writes `count` floats as whole steps of a left row in the bfloat16 formats.
HWY_INLINE void split_row(const float* row, int64_t count, std::byte* to, Largest& largest) {
  for_each_step<step_k(Format::kBf16x3)>(row, count, to, [&](std::byte* step, const auto& read) {
    CLEAVE_UNROLL
    for (int64_t lane = 0; lane < kHalfStep; lane += kLanes) {
      const Vector first = read(lane);
      const Vector second = read(kHalfStep + lane);
      largest.take(first);
      largest.take(second);
      store_left(split_floats(first, second), step, lane);
    }
  });
}

// The same in bytes, times `factor`. No product may pass kLargestOfTwoBytes.
HWY_INLINE void quantise_row(const float* row, int64_t count, Vector factor, std::byte* to) {
  for_each_step<step_k(Format::kInt8x3)>(row, count, to, [&](std::byte* step, const auto& read) {
    const auto pairs_at = [&](int64_t word) {
      return hn::BitCast(Halves(), to_pairs(read(2 * word), read(2 * word + kLanes), factor));
    };
    CLEAVE_UNROLL
    for (int64_t lane = 0; lane < kHalfStep; lane += kLanes)
      store_left(split_pairs(pairs_at(lane), pairs_at(kHalfStep + lane)), step, lane);
  });
}

// What one unit of the integers stands for, if `largest` is to fill two bytes.
HWY_INLINE float quantisation_step(float largest) { return std::max(largest, 1e-30F) * (1 / kLargestOfTwoBytes); }

// Rows of an odd number of cache lines fall into different cache sets.
constexpr int64_t left_stride_for(int64_t steps) { return steps * kLeftStepBytes + kLineBytes; }

// A right operand that is known only while running: [strips of 32 columns][steps][kRightStepBytes].
constexpr int64_t split_matrix_bytes(int64_t k, int64_t columns) {
  return ceil_div(columns, kStripColumns) * ceil_div(k, kStepWords) * kRightStepBytes;
}

// Writes one from float panels, of which row p is [K, kPanel]. Its strips lie `strip_bytes` apart.
void split_panels(Rows panels, int64_t k, int64_t columns, std::byte* to, int64_t strip_bytes, Largest& largest);

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
