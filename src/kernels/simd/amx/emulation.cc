#include "kernels/simd/amx/emulation.h"

#include <bit>
#include <cstring>
#include <limits>
#include <memory>
#include <stdexcept>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kRowWords = kLineBytes / sizeof(int32_t);
constexpr int64_t kTileWords = kAmxRows * kRowWords;
// Rows that are multiplied together, to hide the latency of their sums.
constexpr int64_t kRowsAbreast = kLanes == 16 ? 8 : 4;

// Whatever lies outside a tile's configured shape is 0.
using Tile = std::array<int32_t, kTileWords>;
using FloatTile = std::array<float, kTileWords>;

// The first and the second bfloat16 of each word, as floats. It is kept, since most tiles meet several others.
struct WidenedTile {
  alignas(kLineBytes) std::array<FloatTile, 2> halves{};
  // Of those above 0.
  float least_magnitude = 0;
  bool is_current = false;
};

struct Registers {
  TileConfig config;
  std::array<Tile, kTileRegisters> tiles{};
  std::array<WidenedTile, kTileRegisters> widened;
};

Registers& registers() {
  // On the heap, so that threads which never emulate do not pay for it.
  thread_local const auto state = std::make_unique<Registers>();
  return *state;
}

void require(bool condition, const char* fault) {
  if (!condition) throw std::logic_error(fault);
}

void check_config(const TileConfig& config) {
  require(config.palette == 1, "AMX: there is no such palette");
  require(config.reserved == TileConfig().reserved, "AMX: a reserved byte of the configuration is set");
  for (size_t tile = 0; tile < config.rows.size(); ++tile) {
    const bool exists = tile < kTileRegisters;
    require(config.row_bytes[tile] <= (exists ? kLineBytes : 0), "AMX: a tile is too wide");
    require(config.rows[tile] <= (exists ? kAmxRows : 0), "AMX: a tile has too many rows");
    require((config.rows[tile] == 0) == (config.row_bytes[tile] == 0), "AMX: a tile has rows or a width, not both");
  }
}

Tile& configured_tile(Registers& state, int tile) {
  require(state.config.rows[tile] > 0, "AMX: a tile is used that is not configured");
  require(state.config.row_bytes[tile] % sizeof(int32_t) == 0, "AMX: a tile's width is no multiple of 4 bytes");
  return state.tiles[tile];
}

Tile& tile_to_write(Registers& state, int tile) {
  state.widened[tile].is_current = false;
  return configured_tile(state, tile);
}

HWY_INLINE void copy_row(const void* from, size_t bytes, void* to) {
  // With a constant size it is no call.
  bytes == kLineBytes ? std::memcpy(to, from, kLineBytes) : std::memcpy(to, from, bytes);
}

void check_product(Registers& state, int sums, int left, int right) {
  tile_to_write(state, sums);
  for (const int tile : {left, right}) configured_tile(state, tile);
  const TileConfig& config = state.config;
  require(sums != left && sums != right && left != right, "AMX: a product names one tile twice");
  require(config.rows[sums] == config.rows[left] && config.row_bytes[sums] == config.row_bytes[right] &&
              config.row_bytes[left] == config.rows[right] * sizeof(int32_t),
          "AMX: the shapes of a product's tiles do not fit");
}

// An infinity times the zeros beyond an operand's shape must not stay there as a NaN.
void clear_outside_shape(Registers& state, int tile) {
  const int64_t words = state.config.row_bytes[tile] / static_cast<int64_t>(sizeof(int32_t));
  if (words == kRowWords && state.config.rows[tile] == kAmxRows) return;
  for (int64_t i = 0; i < kTileWords; ++i) {
    if (i / kRowWords >= state.config.rows[tile] || i % kRowWords >= words) state.tiles[tile][i] = 0;
  }
}

HWY_INLINE Vector without_denormals(Vector x) {
  const auto is_denormal = hn::Lt(hn::Abs(x), splat(std::numeric_limits<float>::min()));
  return hn::IfThenElse(is_denormal, hn::And(x, splat(-0.0F)), x);
}

HWY_INLINE const WidenedTile& widened(Registers& state, int tile) {
  WidenedTile& result = state.widened[tile];
  if (std::exchange(result.is_current, true)) return result;
  const hn::RebindToUnsigned<Shorts> halves;
  const auto sign_bit = hn::Set(halves, 0x8000);
  auto least = hn::Set(halves, 0x7F80);
  for (int64_t i = 0; i < kTileWords; i += kLanes) {
    const auto pairs = hn::BitCast(halves, hn::LoadU(Integers(), state.tiles[tile].data() + i));
    const auto magnitudes = hn::AndNot(sign_bit, pairs);
    const auto is_denormal = hn::Lt(magnitudes, hn::Set(halves, 0x0080));
    least = hn::IfThenElse(is_denormal, least, hn::Min(least, magnitudes));
    const auto words = hn::BitCast(Integers(), hn::IfThenElse(is_denormal, hn::And(pairs, sign_bit), pairs));
    store(hn::BitCast(Floats(), hn::ShiftLeft<16>(words)), result.halves[0].data() + i);
    store(hn::BitCast(Floats(), hn::And(words, hn::Set(Integers(), -65536))), result.halves[1].data() + i);
  }
  result.least_magnitude = std::bit_cast<float>(uint32_t{hn::ReduceMin(halves, least)} << 16U);
  return result;
}

// The hardware sums the products of the first halves and those of the second apart, adds the two, and adds that to the
// tile. Each step rounds to the nearest, and flushes a denormal to 0.
template <bool kMayUnderflow>
HWY_INLINE void add_bf16_products(const WidenedTile& left, const WidenedTile& right, int64_t top, int64_t column,
                                  Tile& sums) {
  std::array<std::array<Vector, 2>, kRowsAbreast> chains;
  CLEAVE_UNROLL
  for (auto& row : chains) row = {zero(), zero()};
  for (int64_t k = 0; k < kRowWords; ++k) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < 2 * kRowsAbreast; ++i) {
      Vector& chain = chains[i / 2][i % 2];
      chain = mul_add(left.halves[i % 2][(top + i / 2) * kRowWords + k],
                      load(right.halves[i % 2].data() + k * kRowWords + column), chain);
      if constexpr (kMayUnderflow) chain = without_denormals(chain);
    }
  }
  CLEAVE_UNROLL
  for (int64_t row = 0; row < kRowsAbreast; ++row) {
    int32_t* place = sums.data() + (top + row) * kRowWords + column;
    const Vector earlier = without_denormals(hn::BitCast(Floats(), hn::LoadU(Integers(), place)));
    const Vector sum = hn::Add(earlier, without_denormals(hn::Add(chains[row][0], chains[row][1])));
    hn::StoreU(hn::BitCast(Integers(), without_denormals(sum)), Integers(), place);
  }
}

// The even and the odd bytes of each word, as pairs of 16-bit integers.
HWY_INLINE std::array<Tile, 2> widen_bytes(const Tile& tile) {
  std::array<Tile, 2> pairs;
  for (int64_t i = 0; i < kTileWords; i += kLanes) {
    const auto bytes = hn::BitCast(Shorts(), hn::LoadU(Integers(), tile.data() + i));
    hn::StoreU(hn::BitCast(Integers(), hn::ShiftRight<8>(hn::ShiftLeft<8>(bytes))), Integers(), pairs[0].data() + i);
    hn::StoreU(hn::BitCast(Integers(), hn::ShiftRight<8>(bytes)), Integers(), pairs[1].data() + i);
  }
  return pairs;
}

}  // namespace

void EmulatedTiles::configure(const TileConfig& config) {
  if (config.palette != 0) check_config(config);
  Registers& state = registers();
  state.config = config.palette != 0 ? config : TileConfig();
  state.tiles = {};
  for (WidenedTile& tile : state.widened) tile.is_current = false;
}

TileConfig EmulatedTiles::configuration() { return registers().config; }

void EmulatedTiles::zero_tile(int tile) { tile_to_write(registers(), tile).fill(0); }

void EmulatedTiles::load_tile(int tile, const std::byte* from, int64_t stride) {
  Registers& state = registers();
  int32_t* words = tile_to_write(state, tile).data();
  for (int64_t row = 0; row < state.config.rows[tile]; ++row)
    copy_row(from + row * stride, state.config.row_bytes[tile], words + row * kRowWords);
}

void EmulatedTiles::store_tile(int tile, std::byte* to, int64_t stride) {
  Registers& state = registers();
  const int32_t* words = configured_tile(state, tile).data();
  for (int64_t row = 0; row < state.config.rows[tile]; ++row)
    copy_row(words + row * kRowWords, state.config.row_bytes[tile], to + row * stride);
}

HWY_FLATTEN void EmulatedTiles::multiply_bf16(int sums, int left, int right) {
  Registers& state = registers();
  check_product(state, sums, left, right);
  const WidenedTile& rows = widened(state, left);
  const WidenedTile& columns = widened(state, right);
  // A product has 16 significant bits, so from here on every sum of products is 0 or a normal number.
  const bool may_underflow = rows.least_magnitude * columns.least_magnitude < 0x1p-108F;
  for (int64_t top = 0; top < kAmxRows; top += kRowsAbreast) {
    for (int64_t column = 0; column < kRowWords; column += kLanes) {
      may_underflow ? add_bf16_products<true>(rows, columns, top, column, state.tiles[sums])
                    : add_bf16_products<false>(rows, columns, top, column, state.tiles[sums]);
    }
  }
  clear_outside_shape(state, sums);
}

HWY_FLATTEN void EmulatedTiles::multiply_int8(int sums, int left, int right) {
  Registers& state = registers();
  check_product(state, sums, left, right);
  const std::array<Tile, 2> rows = widen_bytes(state.tiles[left]);
  const std::array<Tile, 2> columns = widen_bytes(state.tiles[right]);
  for (int64_t row = 0; row < kAmxRows; ++row) {
    for (int64_t column = 0; column < kRowWords; column += kLanes) {
      int32_t* place = state.tiles[sums].data() + row * kRowWords + column;
      auto sum = hn::LoadU(Integers(), place);
      CLEAVE_UNROLL
      for (int64_t k = 0; k < kRowWords; ++k) {
        CLEAVE_UNROLL
        for (size_t parity = 0; parity < 2; ++parity) {
          const auto factors = hn::BitCast(Shorts(), hn::Set(Integers(), rows[parity][row * kRowWords + k]));
          const auto line = hn::LoadU(Integers(), columns[parity].data() + k * kRowWords + column);
          sum = hn::Add(sum, hn::WidenMulPairwiseAdd(Integers(), factors, hn::BitCast(Shorts(), line)));
        }
      }
      hn::StoreU(sum, Integers(), place);
    }
  }
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
