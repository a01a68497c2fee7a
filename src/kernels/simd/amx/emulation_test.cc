// The emulated tile instructions, against their definition and, where there is any, against the hardware.
#define CLEAVE_ISA portable
#define HWY_HEADER_ONLY
#define HWY_COMPILE_ONLY_STATIC

#include "kernels/simd/amx/emulation.h"

#include <gtest/gtest.h>

#include <bit>
#include <random>

#include "kernels/machine.h"
#include "kernels/simd/amx/micro_kernel.h"

namespace cleave::kernels::portable {
namespace {

using Tile = std::array<uint32_t, 256>;

// Sums [rows, columns] in tile 0, and the operands in tiles 1 and 2. `words` is the length of a left row.
TileConfig config_for(int rows, int words, int columns) {
  const auto bytes = [](int words) { return static_cast<uint16_t>(4 * words); };
  const auto count = [](int number) { return static_cast<uint8_t>(number); };
  return {.palette = 1,
          .row_bytes = {bytes(columns), bytes(words), bytes(columns)},
          .rows = {count(rows), count(rows), count(words)}};
}

template <class Unit>
Tile product_on(const TileConfig& config, bool is_bf16, Tile sums, const Tile& left, const Tile& right) {
  Unit::configure(config);
  Unit::template load<0>(sums.data(), kLineBytes);
  Unit::template load<1>(left.data(), kLineBytes);
  Unit::template load<2>(right.data(), kLineBytes);
  is_bf16 ? Unit::template dot_bf16<0, 1, 2>() : Unit::template dot_int8<0, 1, 2>();
  Unit::template store<0>(sums.data(), kLineBytes);
  Unit::configure({});
  // Which NaN comes out is not defined.
  for (uint32_t& word : sums) {
    if (is_bf16 && std::isnan(std::bit_cast<float>(word))) word = UINT32_MAX;
  }
  return sums;
}

// Runs it on the hardware too, if there is any.
Tile product(const TileConfig& config, bool is_bf16, const Tile& sums, const Tile& left, const Tile& right) {
  const Tile emulated = product_on<EmulatedTiles>(config, is_bf16, sums, left, right);
#ifdef __x86_64__
  if (may_use_tiles()) {
    EXPECT_EQ(emulated, product_on<HardwareTiles>(config, is_bf16, sums, left, right));
  }
#endif
  return emulated;
}

uint32_t pair_of(float first, float second) {
  return std::bit_cast<uint32_t>(first) >> 16U | std::bit_cast<uint32_t>(second);
}

// addend + left . right, for one row of two words and one column.
float dot(float addend, std::array<float, 4> left, std::array<float, 4> right) {
  Tile column{pair_of(right[0], right[1])};
  column[16] = pair_of(right[2], right[3]);
  const Tile row{pair_of(left[0], left[1]), pair_of(left[2], left[3])};
  return std::bit_cast<float>(product(config_for(1, 2, 1), true, {std::bit_cast<uint32_t>(addend)}, row, column)[0]);
}

TEST(EmulatedTiles, RoundAsTheHardwareDoes) {
  EXPECT_EQ(dot(1, {1, 2, 3, 4}, {5, 6, 7, 8}), 71);
  // The products are summed before they meet the addend, and the even ones apart from the odd ones.
  EXPECT_EQ(dot(0x1p24F, {1, 1, 0, 0}, {1, 1, 0, 0}), 0x1p24F + 2);
  EXPECT_EQ(dot(0, {0x1p24F, 1, 0, 1}, {1, 1, 1, 1}), 0x1p24F + 2);
  EXPECT_EQ(dot(0, {0x1p24F, 1, 1, 0}, {1, 1, 1, 1}), 0x1p24F);
  // Denormals are read and written as 0.
  EXPECT_EQ(dot(0, {0x1p-127F, 0, 0, 0}, {0x1p100F, 0, 0, 0}), 0);
  EXPECT_EQ(dot(0, {0x1p-64F, 0, 0, 0}, {0x1p-64F, 0, 0, 0}), 0);
  EXPECT_EQ(dot(0x1p-127F, {0x1p-63F, 0, 0, 0}, {0x1p-63F, 0, 0, 0}), 0x1p-126F);
  EXPECT_EQ(dot(0, {HUGE_VALF, 0, 0, 0}, {-1, 0, 0, 0}), -HUGE_VALF);
  EXPECT_TRUE(std::isnan(dot(0, {HUGE_VALF, 0, 0, 0}, {0, 0, 0, 0})));
}

TEST(EmulatedTiles, MultiplySignedBytesAndWrapAround) {
  std::mt19937 random(1);
  for (const auto& [rows, words, columns] : {std::array{16, 16, 16}, {3, 7, 5}}) {
    std::array<Tile, 3> tiles;
    for (Tile& tile : tiles) std::ranges::generate(tile, random);
    const auto& [sums, left, right] = tiles;
    Tile expected = sums;
    for (int i = 0; i < rows * columns; ++i) {
      for (int k = 0; k < 4 * words; ++k) {
        const auto byte = [&](uint32_t word) { return static_cast<int8_t>(word >> (k % 4 * 8)); };
        expected[i / columns * 16 + i % columns] +=
            byte(left[i / columns * 16 + k / 4]) * byte(right[k / 4 * 16 + i % columns]);
      }
    }
    EXPECT_EQ(product(config_for(rows, words, columns), false, sums, left, right), expected);
  }
}

TEST(EmulatedTiles, SumWholeTilesOfBf16) {
  std::mt19937 random(2);
  std::normal_distribution<float> normal;
  const auto as_bf16 = [&] { return std::bit_cast<float>(std::bit_cast<uint32_t>(normal(random)) & 0xFFFF0000U); };
  std::array<std::array<float, 512>, 2> numbers{};
  std::array<Tile, 2> operands{};
  for (size_t side = 0; side < 2; ++side) {
    std::ranges::generate(numbers[side], as_bf16);
    for (size_t i = 0; i < 256; ++i) operands[side][i] = pair_of(numbers[side][2 * i], numbers[side][2 * i + 1]);
  }
  const Tile sums = product(config_for(16, 16, 16), true, {}, operands[0], operands[1]);
  for (size_t i = 0; i < 256; ++i) {
    double expected = 0;
    for (size_t k = 0; k < 32; ++k)
      expected += numbers[0][i / 16 * 32 + k] * numbers[1][k / 2 * 32 + i % 16 * 2 + k % 2];
    EXPECT_NEAR(std::bit_cast<float>(sums[i]), expected, 1e-5);
  }
}

TEST(EmulatedTiles, RefuseWhatTheHardwareFaultsOn) {
  const auto configure_with = [](const auto& change) {
    TileConfig config = TileConfig::whole_tiles();
    change(config);
    EmulatedTiles::configure(config);
  };
  EXPECT_THROW(configure_with([](TileConfig& config) { config.palette = 2; }), std::logic_error);
  EXPECT_THROW(configure_with([](TileConfig& config) { config.reserved[3] = 1; }), std::logic_error);
  EXPECT_THROW(configure_with([](TileConfig& config) { config.rows[1] = 17; }), std::logic_error);
  EXPECT_THROW(configure_with([](TileConfig& config) { config.row_bytes[1] = 68; }), std::logic_error);
  EXPECT_THROW(configure_with([](TileConfig& config) { config.rows[1] = 0; }), std::logic_error);
  EXPECT_THROW(configure_with([](TileConfig& config) { config.rows[8] = config.row_bytes[8] = 4; }), std::logic_error);

  EmulatedTiles::configure(config_for(3, 7, 5));
  EXPECT_NO_THROW((EmulatedTiles::dot_int8<0, 1, 2>()));
  EXPECT_THROW((EmulatedTiles::dot_int8<0, 2, 1>()), std::logic_error);
  EXPECT_THROW(EmulatedTiles::zero<3>(), std::logic_error);
  EmulatedTiles::configure(TileConfig::whole_tiles());
  EXPECT_THROW((EmulatedTiles::dot_bf16<0, 1, 1>()), std::logic_error);
  EmulatedTiles::configure({});
  EXPECT_THROW(EmulatedTiles::zero<0>(), std::logic_error);
}

TEST(TileScope, PutsBackTheConfigurationThatItFound) {
  for (const TileConfig& found : {config_for(3, 7, 5), TileConfig()}) {
    EmulatedTiles::configure(found);
    {
      const amx::TileScope scope(Tiles::kEmulated);
      EXPECT_TRUE(EmulatedTiles::configuration() == TileConfig::whole_tiles());
    }
    EXPECT_TRUE(EmulatedTiles::configuration() == found);
  }
}

}  // namespace
}  // namespace cleave::kernels::portable
