// The innermost product on vectors, for any number format. A format supplies a Multiplier:
//
//   using Lanes = ...;                  the tag of the sums: Floats or Integers
//   kKPerLine, kLeftBytesPerLine        what one line of a panel covers of K and of a left row
//   kCarriesSums                        as in ProductKernel
//   add_line(tile, left, right)         adds the products of one line of each panel to a tile
//
// One for scaled floats also has
//
//   start(tile, product, top, left)    sets the first sums
//   add_round(tile, left, right)       adds the products of kRound lines
//
// From 4 rows and about 100 lines on, nothing but the rate of multiply-adds limits it.
#pragma once

#include <cstring>
#include <utility>

#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// A tile of sums fills three quarters of the registers: 6 x 64 with AVX-512, and 6 x 16 with AVX2 or NEON. SSE2 has
// room for 2 x 16.
inline constexpr int64_t kTilePanels = kLanes == kPanel ? 4 : 1;
inline constexpr int64_t kTileRows = HWY_ARCH_X86 && kLanes == 4 ? 2 : 6;
// A single row takes more panels, so that no multiply-add waits for the one before.
inline constexpr int64_t kRowPanels = kLanes >= 8 ? 4 : 2;
inline constexpr int64_t kVectorsPerPanel = kPanel / kLanes;
// Whether a tile of floats may end within its last panel. Only AVX-512 masks a load or a store at no cost.
inline constexpr bool kTilesMayBeRagged = kLanes == kPanel;
// Lines between two looks ahead.
inline constexpr int64_t kRound = 4;
// Whether the build may name x86's instructions. A tile leaves hardly a register free, and GCC spills if it may reorder
// the multiply-adds or move a sum, so they are written as assembly there.
#define CLEAVE_X86_ASSEMBLY (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

template <class Lanes, int64_t kRowCount, int64_t kPanels>
struct Tile {
  static constexpr int64_t kRows = kRowCount;
  static constexpr int64_t kVectors = kPanels * kVectorsPerPanel;

  // Calls visit(sum, row, column).
  template <class Visit>
  HWY_INLINE void for_each_sum(const Visit& visit) {
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) visit(sums[row][v], row, v * kLanes);
    }
  }

  // Adds the outer product of a word of each left row and the first line of each panel, which goes through `decode`.
  template <class Decode, class Accumulate>
  HWY_INLINE void add_outer_product(PackedRows left, PackedRows panels, const Decode& decode,
                                    const Accumulate& accumulate) {
    std::array<hn::Vec<Lanes>, kVectors> right;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v)
      right[v] = decode(load_as(Lanes(), panels.row(v / kVectorsPerPanel) + v % kVectorsPerPanel * kVectorBytes));
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      hn::TFromD<Lanes> word;
      std::memcpy(&word, left.row(row), sizeof(word));
      const auto factor = hn::Set(Lanes(), word);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) accumulate(sums[row][v], factor, right[v]);
    }
  }

  std::array<std::array<hn::Vec<Lanes>, kVectors>, kRows> sums;
};

HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if CLEAVE_X86_ASSEMBLY
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// sum += the two products of 16-bit integers in each word. The compiler may take `b` straight from memory.
HWY_INLINE void add_pair_products_freely(IntegerVector& sum, IntegerVector a, IntegerVector b) {
  sum = hn::Add(sum, hn::WidenMulPairwiseAdd(Integers(), hn::BitCast(Shorts(), a), hn::BitCast(Shorts(), b)));
}

// The same for a register tile.
HWY_INLINE void add_pair_products(IntegerVector& sum, IntegerVector a, IntegerVector b) {
#if CLEAVE_X86_ASSEMBLY
  IntegerVector products;
  asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum.raw), "=&v"(products.raw) : "v"(a.raw), "v"(b.raw));
#else
  add_pair_products_freely(sum, a, b);
#endif
}

HWY_INLINE Vector scaled_sum(IntegerVector sum, float row_scale, Vector column_scales, Vector bias) {
  return mul_add(row_scale, hn::Mul(hn::ConvertTo(Floats(), sum), column_scales), bias);
}

// The Multiplier for a format in which a word of a row meets a word of each column in one instruction.
template <class SumLanes, int64_t kPerWord, auto kAccumulate, bool kCarries = false>
struct WordMultiplier {
  using Lanes = SumLanes;
  static constexpr int64_t kKPerLine = kPerWord;
  static constexpr int64_t kLeftBytesPerLine = 4;
  static constexpr bool kCarriesSums = kCarries;

  template <class AnyTile>
  static HWY_INLINE void add_line(AnyTile& tile, PackedRows left, PackedRows right) {
    using Sum = hn::Vec<Lanes>;
    tile.add_outer_product(
        left, right, [](Sum words) { return words; }, [](Sum& sum, Sum a, Sum b) { kAccumulate(sum, a, b); });
  }
};

// Spreads a Lookahead evenly over the rounds of a product, without a branch. A line may be asked for several times,
// which costs next to nothing. With fewer rounds than lines, the later lines are left to the hardware.
class Prefetcher {
 public:
  Prefetcher(const Lookahead& lookahead, const std::byte* harmless, int64_t rounds)
      : next_(lookahead.lines > 0 ? lookahead.data : harmless),
        run_stride_(lookahead.lines > 0 ? lookahead.stride : 0),
        step_(std::min(ceil_div(lookahead.lines * kLineBytes, std::max<int64_t>(rounds, 1)), kLineBytes)) {}

  template <int64_t kRuns>
  HWY_INLINE void run_round() {
    CLEAVE_UNROLL
    for (int64_t run = 0; run < kRuns; ++run) prefetch(next_ + run * run_stride_);
    next_ += step_;
  }

 private:
  const std::byte* next_;
  int64_t run_stride_;
  int64_t step_;
};

// The routines for one Multiplier, whose tiles are up to kMostRows by kMostPanels. Rows in several runs take routines
// of their own, since short sums would feel the loop over them.
template <class Multiplier, int64_t kMostRows, int64_t kMostPanels, bool kTakesRuns = false>
class TileRoutine {
 public:
  static constexpr ProductRoutine routine() { return {multiply, kMostPanels}; }

 private:
  using Lanes = typename Multiplier::Lanes;
  static constexpr bool kIsFloat = std::is_same_v<Lanes, Floats>;
  static constexpr bool kIsScaledFloat = requires(Tile<Lanes, 1, 1> tile) { Multiplier::add_round(tile, {}, {}); };

  // Those of a tile. `i` counts from the first, in rows that have all of the product's.
  template <int64_t kPanels>
  struct Columns {
    static HWY_INLINE bool is_masked(int64_t i) { return kIsFloat && kTilesMayBeRagged && i == (kPanels - 1) * kPanel; }
    HWY_INLINE FirstLanes last_lanes() const { return {static_cast<size_t>(of_last_panel)}; }
    HWY_INLINE Vector read(const float* row, int64_t i) const {
      return is_masked(i) ? last_lanes().load(row + first + i) : load(row + first + i);
    }
    HWY_INLINE void write(Vector value, float* row, int64_t i) const {
      is_masked(i) ? last_lanes().store(value, row + first + i) : store(value, row + first + i);
    }

    int64_t first;
    int64_t of_last_panel = kPanel;
  };

  static void multiply(const BlockProduct& product) {
    static constexpr auto kFunctions = list_functions(std::make_integer_sequence<int64_t, kMostRows * kMostPanels>());
    // Tiles differ by at most one row, because a last tile of one or two would wait on the latency of its own sums.
    const int64_t tiles = ceil_div(product.rows, kMostRows);
    const int64_t height = ceil_div(product.rows, tiles);
    const int64_t short_tiles = tiles * height - product.rows;
    const int64_t tall_tiles = tiles - short_tiles;

    const int64_t rounds =
        ceil_div(product.panels, kMostPanels) * tiles * runs_of(product) * (lines_of(product) / kRound);
    Prefetcher prefetcher(product.lookahead, product.right.data, rounds);
    for (int64_t panel = 0; panel < product.panels; panel += kMostPanels) {
      const int64_t width = std::min(kMostPanels, product.panels - panel);
      const auto function = [&](int64_t rows) { return kFunctions[(rows - 1) * kMostPanels + width - 1]; };
      function(height)(product, 0, tall_tiles, panel, prefetcher);
      if (short_tiles > 0) function(height - 1)(product, tall_tiles * height, short_tiles, panel, prefetcher);
    }
  }

  template <int64_t... kShapes>
  static constexpr auto list_functions(std::integer_sequence<int64_t, kShapes...> /*all*/) {
    return std::array{multiply_tiles<kShapes / kMostPanels + 1, kShapes % kMostPanels + 1>...};
  }

  static HWY_INLINE int64_t lines_of(const BlockProduct& product) { return ceil_div(product.k, Multiplier::kKPerLine); }
  static HWY_INLINE int64_t runs_of(const BlockProduct& product) { return kTakesRuns ? product.runs.count : 1; }

  // `count` tiles, one below the other. The product's fields are read where they are used, to keep them out of the
  // registers.
  template <int64_t kRows, int64_t kPanels>
  static HWY_FLATTEN void multiply_tiles(const BlockProduct& product, int64_t first_row, int64_t count,
                                         int64_t first_panel, Prefetcher& shared_prefetcher) {
    const int64_t column = first_panel * kPanel;
    const bool is_last = first_panel + kPanels == product.panels;
    const Columns<kPanels> columns{column, is_last ? product.last_columns : kPanel};
    Prefetcher prefetcher = shared_prefetcher;
    for (int64_t top = first_row; top < first_row + count * kRows; top += kRows) {
      prefetch_tile<kRows, kPanels>(product.sums.from(top, column));
      if (product.addend.data != product.sums.data) prefetch_tile<kRows, kPanels>(product.addend.from(top, column));

      Tile<Lanes, kRows, kPanels> tile;
      start(tile, product, top, columns);
      PackedRows left = product.left;
      PackedRows right{product.right.row(first_panel), product.right.stride};
      const auto advance = [&](int64_t lines) {
        left.data += lines * Multiplier::kLeftBytesPerLine;
        right.data += lines * kLineBytes;
      };
      const auto step = [&] {
        Multiplier::add_line(tile, left, right);
        advance(1);
      };
      for (int64_t run = 0; run < runs_of(product); ++run) {
        left.data = product.left.row(top) + run * product.runs.stride;
        for (int64_t rounds = lines_of(product) / kRound; rounds > 0; --rounds) {
          prefetcher.run_round<kMostPanels>();
          if constexpr (kIsScaledFloat) {
            Multiplier::add_round(tile, left, right);
            advance(kRound);
          } else {
            CLEAVE_UNROLL
            for (int64_t i = 0; i < kRound; ++i) step();
          }
        }
        for (int64_t rest = lines_of(product) % kRound; rest > 0; --rest) step();
      }

      if constexpr (kIsScaledFloat) scale_back(tile, product, top, columns);
      if constexpr (kIsFloat) {
        write(tile, product, top, columns);
      } else {
        finish_integers<kRows, kPanels>(tile, product, top, column);
      }
    }
    shared_prefetcher = prefetcher;
  }

  template <int64_t kRows, int64_t kPanels>
  static HWY_INLINE void prefetch_tile(Rows corner) {
    if (corner.data == nullptr) return;
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      CLEAVE_UNROLL
      for (int64_t panel = 0; panel < kPanels; ++panel) __builtin_prefetch(corner.row(row) + panel * kPanel);
    }
  }

  template <class AnyTile, class AnyColumns>
  static HWY_INLINE void start(AnyTile& tile, const BlockProduct& product, int64_t top, AnyColumns columns) {
    if constexpr (kIsScaledFloat) {
      return Multiplier::start(tile, product, top, columns.first);
    } else if constexpr (kIsFloat) {
      if (product.bias != nullptr)
        return tile.for_each_sum([&](Vector& sum, int64_t, int64_t i) { sum = columns.read(product.bias, i); });
    } else if constexpr (Multiplier::kCarriesSums) {
      if (const auto carry = product.carry_in.from(top, columns.first); carry.data != nullptr) {
        return tile.for_each_sum(
            [&](IntegerVector& sum, int64_t row, int64_t i) { sum = hn::LoadU(Integers(), carry.row(row) + i); });
      }
    }
    tile.for_each_sum([](hn::Vec<Lanes>& sum, int64_t, int64_t) { sum = hn::Zero(Lanes()); });
  }

  template <class AnyTile, class AnyColumns>
  static HWY_INLINE void scale_back(AnyTile& tile, const BlockProduct& product, int64_t top, AnyColumns columns) {
    std::array<Vector, AnyTile::kVectors> bias;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < AnyTile::kVectors; ++v)
      bias[v] = product.bias != nullptr ? columns.read(product.bias, v * kLanes) : zero();
    const float* scales = product.row_scales + top;
    tile.for_each_sum([&](Vector& sum, int64_t row, int64_t i) { sum = mul_add(scales[row], sum, bias[i / kLanes]); });
  }

  template <int64_t kRows, int64_t kPanels>
  static HWY_INLINE void finish_integers(Tile<Integers, kRows, kPanels>& tile, const BlockProduct& product, int64_t top,
                                         int64_t left) {
    if constexpr (Multiplier::kCarriesSums) {
      if (const auto carry = product.carry_out.from(top, left); carry.data != nullptr) {
        return tile.for_each_sum(
            [&](IntegerVector& sum, int64_t row, int64_t i) { hn::StoreU(sum, Integers(), carry.row(row) + i); });
      }
    }
    Tile<Floats, kRows, kPanels> floats;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < tile.kVectors; ++v) {
      const int64_t column = left + v * kLanes;
      if constexpr (Multiplier::kCarriesSums) {
        const IntegerVector excess =
            hn::Mul(hn::LoadU(Integers(), product.column_sums + column), hn::Set(Integers(), product.zero_point));
        CLEAVE_UNROLL
        for (int64_t row = 0; row < kRows; ++row) tile.sums[row][v] = hn::Sub(tile.sums[row][v], excess);
      }
      const Vector column_scale = load(product.column_scales + column);
      const Vector bias = product.bias != nullptr ? load(product.bias + column) : zero();
      CLEAVE_UNROLL
      for (int64_t row = 0; row < kRows; ++row)
        floats.sums[row][v] = scaled_sum(tile.sums[row][v], product.row_scales[top + row], column_scale, bias);
    }
    write(floats, product, top, Columns<kPanels>{left});
  }

  template <class AnyTile, class AnyColumns>
  static HWY_INLINE void write(AnyTile& tile, const BlockProduct& product, int64_t top, AnyColumns columns) {
    if (const Rows addend = product.addend.from(top, 0); addend.data != nullptr)
      tile.for_each_sum(
          [&](Vector& sum, int64_t row, int64_t i) { sum = hn::Add(sum, columns.read(addend.row(row), i)); });
    // These share the multipliers' ports, so Relu should not pay for both.
    if (const float low = product.bounds.low; low != Bounds().low)
      tile.for_each_sum([&](Vector& sum, int64_t, int64_t) { sum = at_least(sum, splat(low)); });
    if (const float high = product.bounds.high; high != Bounds().high)
      tile.for_each_sum([&](Vector& sum, int64_t, int64_t) { sum = at_most(sum, splat(high)); });
    const MutableRows sums{product.sums.row(top), product.sums.stride};
    tile.for_each_sum([&](Vector& sum, int64_t row, int64_t i) { columns.write(sum, sums.row(row), i); });
  }
};

// `kernel` with the layout and the routines of a Multiplier that does `rate` multiply-adds a cycle in each lane.
template <class Multiplier>
constexpr ProductKernel on_vectors(int64_t rate, ProductKernel kernel = {}) {
  kernel.k_per_line = Multiplier::kKPerLine;
  kernel.left_element_bytes = Multiplier::kLeftBytesPerLine / Multiplier::kKPerLine;
  kernel.carries_sums = Multiplier::kCarriesSums;
  kernel.tile_rows = kTileRows;
  kernel.multiply_adds_per_cycle = rate * kLanes;
  kernel.block = TileRoutine<Multiplier, kTileRows, kTilePanels>::routine();
  kernel.row = kRowPanels == kTilePanels ? kernel.block : TileRoutine<Multiplier, 1, kRowPanels>::routine();
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
