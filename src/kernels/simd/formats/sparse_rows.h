// The innermost product that skips zeros, for a format in which a word of a row meets a word of each column.
//
// Rows have their zeros in different places, so they cannot share a load of the weights as in a register tile. One row
// at a time takes a wide strip, and each multiply-add reads its weights from the level 1 cache.
#pragma once

#include "kernels/simd/formats/register_tile.h"
#include "kernels/simd/nonzeros.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// A strip has kVectors vectors of columns. With floats, the last may be ragged.
template <class Lanes, auto kAccumulate, int64_t kVectors>
class SparseStrip {
 public:
  static HWY_FLATTEN void multiply(const BlockProduct& product) {
    const std::span<const Segment> segments = product.nonzeros->segments();
    const int64_t columns = product.columns();
    const Scratch memory((segments.size() > 1 ? product.rows + 1 : 1) * kColumns);
    float* bias = memory.data();
    const MutablePackedRows partial_sums = as_packed(MutableRows{bias + kColumns, kColumns});
    for (int64_t i = 0; i < kColumns; i += kLanes)
      store(product.bias != nullptr ? load_until(product.bias, i, columns) : zero(), bias + i);

    for (const Segment& segment : segments) {
      const bool is_first = &segment == &segments.front();
      const bool is_last = &segment == &segments.back();
      const Panels panels = panels_at(product, segment.right_offset);
      // The next strip comes after the last segment.
      const Segment& next = is_last ? segments.front() : *(&segment + 1);
      const int64_t ahead = next.right_offset - segment.right_offset + (is_last ? kPanels * product.right.stride : 0);
      uint64_t unfetched = next.bits_of_any_row;
      const int64_t fetches_per_row = ceil_div(std::popcount(unfetched), product.rows);

      for (int64_t row = 0; row < product.rows; ++row) {
        for (int64_t fetch = 0; fetch < fetches_per_row && unfetched != 0; ++fetch, unfetched &= unfetched - 1)
          prefetch_lines(panels, ahead + lowest_bit(unfetched) * kLineBytes);
        const std::byte* words = product.left.row(row) + segment.left_offset;
        prefetch_words<Nonzeros::kLongestSegment>(words + product.left.stride);
        if (is_last) {
          prefetch_words<kColumns>(product.sums.row(row));
          if (product.addend.data != nullptr) prefetch_words<kColumns>(product.addend.row(row));
        }

        Sums sums;
        if (is_first) {
          start(sums, bias);
        } else {
          for_each_sum(sums, [&](Sum& sum, int64_t i) { sum = load_as(Lanes(), partial_sums.row(row) + i * kWord); });
        }
        add_products(sums, words, segment.bits[row], panels);
        if (!is_last) {
          for_each_sum(sums, [&](Sum& sum, int64_t i) { store_bytes(sum, partial_sums.row(row) + i * kWord); });
        } else if constexpr (!kIsFloat) {
          finish_integers(sums, product, row, bias);
        } else if (columns == kColumns) {
          write(sums, product, row, AllLanes());
        } else {
          write(sums, product, row, FirstLanes{static_cast<size_t>(columns % kLanes)});
        }
      }
    }
  }

 private:
  static constexpr bool kIsFloat = std::is_same_v<Lanes, Floats>;
  static constexpr int64_t kWord = 4;
  static constexpr int64_t kColumns = kVectors * kLanes;
  static constexpr int64_t kPanels = ceil_div(kVectors, kVectorsPerPanel);
  using Segment = Nonzeros::Segment;
  using Sum = hn::Vec<Lanes>;
  using Sums = std::array<Sum, kVectors>;
  using Results = std::array<Vector, kVectors>;
  using Panels = std::array<const std::byte*, kPanels>;

  // Calls visit(sum, column).
  template <class AnySums, class Visit>
  static HWY_INLINE void for_each_sum(AnySums& sums, const Visit& visit) {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) visit(sums[v], v * kLanes);
  }

  static HWY_INLINE int64_t lowest_bit(uint64_t bits) {
    return static_cast<int64_t>(hwy::Num0BitsBelowLS1Bit_Nonzero64(bits));
  }

  static HWY_INLINE Panels panels_at(const BlockProduct& product, int64_t offset) {
    Panels panels;
    CLEAVE_UNROLL
    for (int64_t panel = 0; panel < kPanels; ++panel) {
      panels[panel] = product.right.row(panel) + offset;
      // Otherwise GCC adds up each address anew in the innermost loop.
      asm("" : "+r"(panels[panel]));
    }
    return panels;
  }

  static HWY_INLINE void prefetch_lines(const Panels& panels, int64_t offset) {
    CLEAVE_UNROLL
    for (int64_t panel = 0; panel < kPanels; ++panel) prefetch(panels[panel] + offset);
  }

  template <int64_t kCount>
  static HWY_INLINE void prefetch_words(const void* first) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kCount * kWord; i += kLineBytes)
      __builtin_prefetch(static_cast<const std::byte*>(first) + i);
  }

  static HWY_INLINE void start(Sums& sums, [[maybe_unused]] const float* bias) {
    if constexpr (kIsFloat) {
      for_each_sum(sums, [&](Sum& sum, int64_t i) { sum = load(bias + i); });
    } else {
      for_each_sum(sums, [](Sum& sum, int64_t) { sum = hn::Zero(Lanes()); });
    }
  }

  static HWY_INLINE void add_products(Sums& sums, const std::byte* words, uint64_t bits, const Panels& panels) {
    for (; bits != 0; bits &= bits - 1) {
      const int64_t line = lowest_bit(bits);
      hn::TFromD<Lanes> word;
      std::memcpy(&word, words + line * kWord, kWord);
      const Sum factor = hn::Set(Lanes(), word);
      for_each_sum(sums, [&](Sum& sum, int64_t i) {
        kAccumulate(sum, factor, load_as(Lanes(), panels[i / kPanel] + line * kLineBytes + i % kPanel * kWord));
      });
    }
  }

  static HWY_INLINE void finish_integers(const Sums& sums, const BlockProduct& product, int64_t row,
                                         const float* bias) {
    Results results;
    for_each_sum(results, [&](Vector& result, int64_t i) {
      result = scaled_sum(sums[i / kLanes], product.row_scales[row], load(product.column_scales + i), load(bias + i));
    });
    write(results, product, row, AllLanes());
  }

  template <class LastLanes>
  static HWY_INLINE void write(Results& results, const BlockProduct& product, int64_t row, LastLanes last) {
    const auto is_last = [](int64_t i) { return i + kLanes == kColumns; };
    if (const float* addend = product.addend.from(row, 0).data) {
      for_each_sum(results, [&](Vector& sum, int64_t i) {
        sum = hn::Add(sum, is_last(i) ? last.load(addend + i) : load(addend + i));
      });
    }
    if (const float low = product.bounds.low; low != Bounds().low)
      for_each_sum(results, [&](Vector& sum, int64_t) { sum = at_least(sum, splat(low)); });
    if (const float high = product.bounds.high; high != Bounds().high)
      for_each_sum(results, [&](Vector& sum, int64_t) { sum = at_most(sum, splat(high)); });
    float* to = product.sums.row(row);
    for_each_sum(results, [&](Vector& sum, int64_t i) { is_last(i) ? last.store(sum, to + i) : store(sum, to + i); });
  }
};

template <class Lanes, auto kAccumulate>
class SparseRoutine {
 public:
  static void multiply(const BlockProduct& product) {
    static constexpr auto kFunctions =
        list_functions(std::make_integer_sequence<int64_t, Nonzeros::kMostPanels * kVectorsPerPanel / kUnit>());
    kFunctions[ceil_div(product.columns(), kUnit * kLanes) - 1](product);
  }

 private:
  // Integers come in whole panels.
  static constexpr int64_t kUnit = std::is_same_v<Lanes, Floats> ? 1 : kVectorsPerPanel;

  template <int64_t... kIndices>
  static constexpr auto list_functions(std::integer_sequence<int64_t, kIndices...> /*all*/) {
    return std::array{SparseStrip<Lanes, kAccumulate, (kIndices + 1) * kUnit>::multiply...};
  }
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
