// Hashes for tables. None is stored, and none resists an adversary.
#pragma once

#include <cstdint>
#include <string_view>

namespace cleave {

uint64_t hash_bytes(std::string_view bytes);

inline uint64_t hash_combine(uint64_t seed, uint64_t value) {
  const uint64_t mixed = (seed ^ value) * 0x9E3779B97F4A7C15;
  return (mixed ^ (mixed >> 32)) + seed;
}

}  // namespace cleave
