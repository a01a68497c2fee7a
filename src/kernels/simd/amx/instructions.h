// The few AMX instructions that the kernels use. GCC 12's intrinsics do not tell the compiler which memory they touch.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "kernels/numbers.h"

namespace cleave::kernels {

inline constexpr int kTileRegisters = 8;
// A tile register at its largest. It holds 16 x 16 sums, 16 x 32 bfloat16 or 16 x 64 bytes.
inline constexpr int64_t kAmxRows = 16;
inline constexpr int64_t kTileBytes = kAmxRows * kLineBytes;

// The operand of LDTILECFG. With palette 0 the tiles are released.
struct alignas(kLineBytes) TileConfig {
  // Eight whole tiles. ONNX Runtime's 8-bit products use the same.
  static constexpr TileConfig whole_tiles() {
    TileConfig config{.palette = 1};
    for (int tile = 0; tile < kTileRegisters; ++tile) {
      config.row_bytes[tile] = kLineBytes;
      config.rows[tile] = kAmxRows;
    }
    return config;
  }

  bool operator==(const TileConfig&) const = default;

  uint8_t palette = 0;
  uint8_t start_row = 0;
  std::array<uint8_t, 14> reserved{};
  std::array<uint16_t, 16> row_bytes{};
  std::array<uint8_t, 16> rows{};
};
static_assert(sizeof(TileConfig) == kLineBytes);

#ifdef __x86_64__
// The process must have the system's permission: see kernels/machine.h.
struct HardwareTiles {
  static void configure(const TileConfig& config) { asm volatile("ldtilecfg (%0)" ::"r"(&config) : "memory"); }

  static TileConfig configuration() {
    TileConfig config;
    asm volatile("sttilecfg (%0)" ::"r"(&config) : "memory");
    return config;
  }

  template <int kTile>
  static void zero() {
    asm volatile("tilezero %%tmm%c0" ::"i"(kTile));
  }

  // The lines do not displace others from the level 1 cache. From the level 2 cache that is also the faster load.
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
  }

  // For lines that will be loaded again from the level 1 cache.
  template <int kTile>
  static void load_and_keep(const void* from, int64_t stride) {
    asm volatile("tileloadd (%0,%1,1), %%tmm%c2" ::"r"(from), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kTile>
  static void store(void* to, int64_t stride) {
    asm volatile("tilestored %%tmm%c2, (%0,%1,1)" ::"r"(to), "r"(stride), "i"(kTile) : "memory");
  }

  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
  }

  template <int kSums, int kLeft, int kRight>
  static void dot_int8() {
    asm volatile("tdpbssd %%tmm%c2, %%tmm%c1, %%tmm%c0" ::"i"(kSums), "i"(kLeft), "i"(kRight));
  }
};
#endif

}  // namespace cleave::kernels
