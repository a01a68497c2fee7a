#include "kernels/simd/micro_kernel.h"

#include <utility>

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kVectorsPerPanel = kPanel / kLanes;
// Steps along the depth between two looks ahead.
constexpr int64_t kRound = 4;

// sum += a * b. A tile leaves hardly a register free, and GCC spills if it may reorder these or move a sum.
// With pairs, the bits of `sum` are int32.
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
constexpr Arithmetic kBestInt16 = Arithmetic::kInt16WithVnni;

template <Arithmetic kArithmetic>
HWY_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
  if constexpr (kArithmetic == Arithmetic::kFloat) {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else if constexpr (kArithmetic == Arithmetic::kInt16) {
    Vector products;
    asm volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw));
  } else if constexpr (HWY_TARGET == HWY_AVX2) {
    asm volatile("%{vex%} vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vpdpwssd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
}
#else
constexpr Arithmetic kBestInt16 = Arithmetic::kInt16;

template <Arithmetic kArithmetic>
HWY_INLINE void accumulate(Vector& sum, Vector a, Vector b) {
  if constexpr (kArithmetic == Arithmetic::kFloat) {
    sum = hn::MulAdd(a, b, sum);
  } else {
    const hn::RebindToSigned<Floats> words;
    const hn::Repartition<int16_t, Floats> shorts;
    const auto products = hn::WidenMulPairwiseAdd(words, hn::BitCast(shorts, a), hn::BitCast(shorts, b));
    sum = hn::BitCast(Floats(), hn::Add(hn::BitCast(words, sum), products));
  }
}
#endif

// Spreads a Lookahead evenly over the rounds of a product, without a branch. A line may be asked for several times,
// which costs next to nothing. With fewer rounds than lines, the later lines are left to the hardware.
class Prefetcher {
 public:
  Prefetcher(const Lookahead& lookahead, const float* harmless, int64_t rounds)
      : next_(lookahead.lines > 0 ? lookahead.data : harmless),
        stream_stride_(lookahead.lines > 0 ? lookahead.stride : 0),
        step_(std::min(ceil_div(lookahead.lines * kLineFloats, std::max<int64_t>(rounds, 1)), kLineFloats)) {}

  HWY_INLINE void run_round() {
    CLEAVE_UNROLL
    for (int64_t stream = 0; stream < kTilePanels; ++stream) prefetch(next_ + stream * stream_stride_);
    next_ += step_;
  }

 private:
  const float* next_;
  int64_t stream_stride_;
  int64_t step_;
};

template <Arithmetic kArithmetic, int64_t kRows, int64_t kPanels>
class Tile {
 public:
  HWY_INLINE void start(const float* bias) {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector first = bias != nullptr ? load(bias + v * kLanes) : zero();
      CLEAVE_UNROLL
      for (int64_t row = 0; row < kRows; ++row) sums_[row][v] = first;
    }
  }

  // Adds the outer product of the first column of `left` and the first row of the panels.
  HWY_INLINE void step(Rows left, Rows panels) {
    std::array<Vector, kVectors> right;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v)
      right[v] = load(panels.row(v / kVectorsPerPanel) + v % kVectorsPerPanel * kLanes);
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      const Vector factor = splat(*left.row(row));
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) accumulate<kArithmetic>(sums_[row][v], factor, right[v]);
    }
  }

  // Turns integer sums into what they stand for, plus the bias.
  HWY_INLINE void scale(const float* row_scales, const float* column_scales, const float* bias) {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector column_scale = load(column_scales + v * kLanes);
      const Vector addend = bias != nullptr ? load(bias + v * kLanes) : zero();
      CLEAVE_UNROLL
      for (int64_t row = 0; row < kRows; ++row) {
        const Vector sum = hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), sums_[row][v]));
        sums_[row][v] = mul_add(row_scales[row], hn::Mul(sum, column_scale), addend);
      }
    }
  }

  template <class Visit>
  HWY_INLINE void for_each_sum(const Visit& visit) {
    CLEAVE_UNROLL
    for (int64_t row = 0; row < kRows; ++row) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) visit(sums_[row][v], row, v * kLanes);
    }
  }

 private:
  static constexpr int64_t kVectors = kPanels * kVectorsPerPanel;

  std::array<std::array<Vector, kVectors>, kRows> sums_;
};

template <int64_t kRows, int64_t kPanels>
HWY_INLINE void prefetch_tile(const float* data, int64_t stride) {
  CLEAVE_UNROLL
  for (int64_t row = 0; row < kRows; ++row) {
    CLEAVE_UNROLL
    for (int64_t panel = 0; panel < kPanels; ++panel) __builtin_prefetch(data + row * stride + panel * kPanel);
  }
}

// `count` tiles, one below the other. The bounds are read where they are used, to keep them out of the registers.
template <Arithmetic kArithmetic, int64_t kRows, int64_t kPanels>
HWY_FLATTEN void multiply_tiles(const BlockProduct& product, int64_t first_row, int64_t count, int64_t first_panel,
                                Prefetcher& shared_prefetcher) {
  const int64_t first_column = first_panel * kPanel;
  const bool clamps = product.bounds.low != Bounds().low || product.bounds.high != Bounds().high;
  Prefetcher prefetcher = shared_prefetcher;
  for (int64_t top = first_row; top < first_row + count * kRows; top += kRows) {
    const MutableRows sums{product.sums.row(top) + first_column, product.sums.stride};
    const Rows addend = product.addend.from(top, first_column);
    prefetch_tile<kRows, kPanels>(sums.data, sums.stride);
    if (addend.data != nullptr && addend.data != sums.data) prefetch_tile<kRows, kPanels>(addend.data, addend.stride);

    Tile<kArithmetic, kRows, kPanels> tile;
    const auto bias = [&] { return product.bias != nullptr ? product.bias + first_column : nullptr; };
    tile.start(kArithmetic == Arithmetic::kFloat ? bias() : nullptr);
    Rows left{product.left.row(top), product.left.stride};
    Rows right{product.right.row(first_panel), product.right.stride};
    const auto step = [&] {
      tile.step(left, right);
      left.data += 1;
      right.data += kPanel;
    };
    for (int64_t rounds = product.depth / kRound; rounds > 0; --rounds) {
      prefetcher.run_round();
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kRound; ++i) step();
    }
    for (int64_t rest = product.depth % kRound; rest > 0; --rest) step();

    if constexpr (kArithmetic != Arithmetic::kFloat) {
      tile.scale(product.row_scales + top, product.column_scales + first_column, bias());
    }
    if (addend.data != nullptr) {
      tile.for_each_sum(
          [&](Vector& sum, int64_t row, int64_t column) { sum = hn::Add(sum, load(addend.row(row) + column)); });
    }
    if (clamps) {
      tile.for_each_sum(
          [&](Vector& sum, int64_t, int64_t) { sum = clamp(sum, product.bounds.low, product.bounds.high); });
    }
    tile.for_each_sum([&](Vector& sum, int64_t row, int64_t column) { store(sum, sums.row(row) + column); });
  }
  shared_prefetcher = prefetcher;
}

using TileFunction = void (*)(const BlockProduct&, int64_t, int64_t, int64_t, Prefetcher&);

template <Arithmetic kArithmetic, int64_t... kIndices>
constexpr std::array<TileFunction, sizeof...(kIndices)> list_tiles(
    std::integer_sequence<int64_t, kIndices...> /*all*/) {
  return {multiply_tiles<kArithmetic, kIndices / kTilePanels + 1, kIndices % kTilePanels + 1>...};
}

TileFunction tile_function(Arithmetic arithmetic, int64_t rows, int64_t panels) {
  constexpr auto kShapes = std::make_integer_sequence<int64_t, kTileRows * kTilePanels>();
  static constexpr std::array kFunctions{list_tiles<Arithmetic::kFloat>(kShapes),
                                         list_tiles<Arithmetic::kInt16>(kShapes), list_tiles<kBestInt16>(kShapes)};
  return kFunctions[static_cast<size_t>(arithmetic)][(rows - 1) * kTilePanels + panels - 1];
}

}  // namespace

void multiply_block(const BlockProduct& product) {
  // Tiles differ by at most one row, because a last tile of one or two would wait on the latency of its own sums.
  const int64_t tiles = ceil_div(product.rows, kTileRows);
  const int64_t height = ceil_div(product.rows, tiles);
  const int64_t short_tiles = tiles * height - product.rows;
  const int64_t tall_tiles = tiles - short_tiles;

  const int64_t rounds = ceil_div(product.panels, kTilePanels) * tiles * (product.depth / kRound);
  Prefetcher prefetcher(product.lookahead, product.right.data, rounds);
  for (int64_t panel = 0; panel < product.panels; panel += kTilePanels) {
    const int64_t width = std::min(kTilePanels, product.panels - panel);
    tile_function(product.arithmetic, height, width)(product, 0, tall_tiles, panel, prefetcher);
    if (short_tiles > 0)
      tile_function(product.arithmetic, height - 1, width)(product, tall_tiles * height, short_tiles, panel,
                                                           prefetcher);
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
