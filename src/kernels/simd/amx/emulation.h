// The instructions of instructions.h on any CPU, with the hardware's rounding. Each thread has registers of its own.
// Where the hardware would fault, these throw std::logic_error.
#pragma once

#include "kernels/simd/amx/instructions.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

class EmulatedTiles {
 public:
  static void configure(const TileConfig& config);
  static TileConfig configuration();

  template <int kTile>
  static void zero() {
    zero_tile(kTile);
  }
  template <int kTile>
  static void load(const void* from, int64_t stride) {
    load_tile(kTile, static_cast<const std::byte*>(from), stride);
  }
  template <int kTile>
  static void load_and_keep(const void* from, int64_t stride) {
    load<kTile>(from, stride);
  }
  template <int kTile>
  static void store(void* to, int64_t stride) {
    store_tile(kTile, static_cast<std::byte*>(to), stride);
  }
  template <int kSums, int kLeft, int kRight>
  static void dot_bf16() {
    multiply_bf16(kSums, kLeft, kRight);
  }
  template <int kSums, int kLeft, int kRight>
  static void dot_int8() {
    multiply_int8(kSums, kLeft, kRight);
  }

 private:
  static void zero_tile(int tile);
  static void load_tile(int tile, const std::byte* from, int64_t stride);
  static void store_tile(int tile, std::byte* to, int64_t stride);
  static void multiply_bf16(int sums, int left, int right);
  static void multiply_int8(int sums, int left, int right);
};

// Every CPU with AMX has AVX-512, so the other builds are never asked for the hardware.
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX3
using NativeTiles = HardwareTiles;
#else
using NativeTiles = EmulatedTiles;
#endif

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
