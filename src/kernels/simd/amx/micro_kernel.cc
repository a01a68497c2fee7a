#include "kernels/simd/amx/micro_kernel.h"

#include "kernels/simd/amx/emulation.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

// Tiles 0 to 3 hold sums, 4 and 5 the left operand, and 6 and 7 the right one. The registers are not renamed, so each
// load comes as long after the last use of its tile as it can.
template <class Unit, bool kTwoRowTiles, bool kTwoPanels>
class Kernel {
 public:
  Kernel(const TileProduct& product, FunctionRef<void()> meanwhile) : product_(product), meanwhile_(meanwhile) {}

  // Eight loads for twelve products.
  void multiply_bf16() const {
    const bool has_low_left = product_.format == Format::kBf16x3;
    start_sums(kAmxRows * product_.sums.stride, 0);
    for (int64_t step = 0; step < product_.steps; ++step) {
      const std::byte* upper = left(0, step);
      const std::byte* lower = left(1, step);
      const std::byte* right = product_.right + step * kRightStepBytes;
      multiply_all(upper, lower, right + kTileBytes);
      load_right<6>(right);
      dot<0, 4, 6>();
      dot<2, 5, 6>();
      if constexpr (kTwoRowTiles) meanwhile_();
      load_right<7>(right + kRightPanelBytes);
      dot<1, 4, 7>();
      dot<3, 5, 7>();
      if (has_low_left) {
        load_left<4>(upper + kLineBytes);
        dot<0, 4, 6>();
        dot<1, 4, 7>();
        if constexpr (kTwoRowTiles) load_left<5>(lower + kLineBytes);
        dot<2, 5, 6>();
        dot<3, 5, 7>();
      }
      meanwhile_();
    }
    store_sums(kAmxRows * product_.sums.stride, 0);
  }

  // The two planes take all four tiles of sums, so one tile of rows goes at a time.
  void multiply_int8x3(int64_t row_tile) const {
    static_assert(kTwoRowTiles);
    const int64_t first = row_tile * kAmxRows * product_.sums.stride;
    start_sums(kPlaneBytes, first);
    for (int64_t step = 0; step < product_.steps; ++step) {
      const std::byte* row = left(row_tile, step);
      const std::byte* right = product_.right + step * kRightStepBytes;
      load_left<4>(row);
      load_right<6>(right);
      Unit::template dot_int8<0, 4, 6>();
      load_left<5>(row + kLineBytes);
      Unit::template dot_int8<2, 5, 6>();
      if constexpr (kTwoPanels) {
        load_right<7>(right + kRightPanelBytes);
        Unit::template dot_int8<1, 4, 7>();
        Unit::template dot_int8<3, 5, 7>();
      }
      load_right<6>(right + kTileBytes);
      Unit::template dot_int8<2, 4, 6>();
      if constexpr (kTwoPanels) {
        load_right<7>(right + kRightPanelBytes + kTileBytes);
        Unit::template dot_int8<3, 4, 7>();
      }
      meanwhile_();
    }
    store_sums(kPlaneBytes, first);
  }

 private:
  template <int kSums>
  static constexpr bool kIsUsed = (kSums < 2 || kTwoRowTiles) && (kSums % 2 == 0 || kTwoPanels);

  HWY_INLINE const std::byte* left(int64_t row_tile, int64_t step) const {
    return product_.left[kTwoRowTiles ? row_tile : 0] +
           (product_.left_offsets != nullptr ? product_.left_offsets[step] : step * kLeftStepBytes);
  }

  template <int kTile>
  HWY_INLINE void load_left(const std::byte* from) const {
    Unit::template load<kTile>(from, product_.left_stride);
  }

  template <int kTile>
  static HWY_INLINE void load_right(const std::byte* from) {
    if constexpr (kTile == 6 || kTwoPanels) Unit::template load<kTile>(from, kLineBytes);
  }

  template <int kSums, int kLeft, int kRight>
  static HWY_INLINE void dot() {
    if constexpr (kIsUsed<kSums>) Unit::template dot_bf16<kSums, kLeft, kRight>();
  }

  HWY_INLINE void multiply_all(const std::byte* upper, const std::byte* lower, const std::byte* right) const {
    load_left<4>(upper);
    load_right<6>(right);
    dot<0, 4, 6>();
    load_right<7>(right + kRightPanelBytes);
    dot<1, 4, 7>();
    if constexpr (kTwoRowTiles) load_left<5>(lower);
    dot<2, 5, 6>();
    dot<3, 5, 7>();
  }

  template <int kSums>
  HWY_INLINE void start_tile(int64_t offset) const {
    if constexpr (!kIsUsed<kSums>) return;
    if (product_.addend == nullptr) return Unit::template zero<kSums>();
    Unit::template load<kSums>(product_.addend + offset, product_.sums.stride);
  }

  template <int kSums>
  HWY_INLINE void store_tile(int64_t offset) const {
    if constexpr (kIsUsed<kSums>) Unit::template store<kSums>(product_.sums.data + offset, product_.sums.stride);
  }

  // Tiles 0 and 1 lie at `first`, and tiles 2 and 3 `distance` further on.
  HWY_INLINE void start_sums(int64_t distance, int64_t first) const {
    start_tile<0>(first);
    start_tile<1>(first + kLineBytes);
    start_tile<2>(first + distance);
    start_tile<3>(first + distance + kLineBytes);
  }

  HWY_INLINE void store_sums(int64_t distance, int64_t first) const {
    store_tile<0>(first);
    store_tile<1>(first + kLineBytes);
    store_tile<2>(first + distance);
    store_tile<3>(first + distance + kLineBytes);
  }

  // A copy would be read in wide loads, which wait until the stores of the product before have left the core.
  const TileProduct& product_;
  FunctionRef<void()> meanwhile_;
};

template <class Unit, bool kTwoRowTiles, bool kTwoPanels>
HWY_FLATTEN void multiply_floats(const TileProduct& product, FunctionRef<void()> meanwhile) {
  Kernel<Unit, kTwoRowTiles, kTwoPanels>(product, meanwhile).multiply_bf16();
}

template <class Unit, bool kTwoPanels>
HWY_FLATTEN void multiply_bytes(const TileProduct& product, FunctionRef<void()> meanwhile) {
  const Kernel<Unit, true, kTwoPanels> kernel(product, meanwhile);
  for (int64_t row_tile = 0; row_tile < product.row_tiles; ++row_tile) kernel.multiply_int8x3(row_tile);
}

template <class Unit, bool kTwoPanels>
void multiply_panels(const TileProduct& product, FunctionRef<void()> meanwhile) {
  if (product.format == Format::kInt8x3) return multiply_bytes<Unit, kTwoPanels>(product, meanwhile);
  if (product.row_tiles == 1) return multiply_floats<Unit, false, kTwoPanels>(product, meanwhile);
  multiply_floats<Unit, true, kTwoPanels>(product, meanwhile);
}

template <class Unit>
void multiply_with(const TileProduct& product, FunctionRef<void()> meanwhile) {
  product.panels == 2 ? multiply_panels<Unit, true>(product, meanwhile)
                      : multiply_panels<Unit, false>(product, meanwhile);
}

void configure(Tiles::Unit unit, const TileConfig& config) {
  unit == Tiles::kHardware ? NativeTiles::configure(config) : EmulatedTiles::configure(config);
}

}  // namespace

TileScope::TileScope(Tiles::Unit unit)
    : unit_(unit), found_(unit == Tiles::kHardware ? NativeTiles::configuration() : EmulatedTiles::configuration()) {
  configure(unit, TileConfig::whole_tiles());
}

// NOLINTNEXTLINE(bugprone-exception-escape): a configuration that was in force is valid.
TileScope::~TileScope() { configure(unit_, found_); }

void TileScope::multiply(const TileProduct& product, FunctionRef<void()> meanwhile) const {
  unit_ == Tiles::kHardware ? multiply_with<NativeTiles>(product, meanwhile)
                            : multiply_with<EmulatedTiles>(product, meanwhile);
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
