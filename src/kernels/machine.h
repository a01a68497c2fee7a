// What the kernels need of the machine and its system. There is a file for each system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#ifdef __x86_64__
#include <cpuid.h>

#include <array>
#endif

namespace cleave::kernels {

inline constexpr int64_t kHugePageBytes = 2 << 20;

inline int64_t find_multiplier_bytes() {
#ifdef __x86_64__
  if (__builtin_cpu_is("znver1")) return 16;
  // Zen 3 and Zen 4.
  if (__builtin_cpu_is("amdfam19h")) return 32;
#endif
  return 64;
}

inline bool is_made_by_amd() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

struct Machine {
  int64_t level2_floats() const { return level2_bytes / static_cast<int64_t>(sizeof(float)); }

  // The size of one core's level 2 cache. The level 1 cache is taken to have 32 KiB or more.
  int64_t level2_bytes;
  // Those that this process may run on.
  int64_t processors;
  // A wider vector passes through a multiplier in two halves.
  int64_t multiplier_bytes = find_multiplier_bytes();
  bool is_amd = is_made_by_amd();
};

const Machine& machine();

// Whether the CPU has AMX for bfloat16 and bytes, and the system lets this process use it. The first call asks for that
// permission, which holds for all threads. It is refused if one of them has a small alternate signal stack.
bool may_use_tiles();

#ifdef __x86_64__
// The CPU's part of that.
inline bool has_tile_instructions() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22U | 1U << 24U | 1U << 25U;
  std::array<unsigned, 4> registers{};
  auto& [eax, ebx, ecx, edx] = registers;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (edx & kBf16TileAndInt8) == kBf16TileAndInt8;
}
#endif

// Whether it is an Arm CPU with sdot, and one with smmla too.
bool has_arm_dot_products();
bool has_arm_matrix_products();

// Asks the system to map the whole huge pages that lie inside a buffer as such. It is only a hint: it spares page
// faults and the TLB, and changes no contents.
void prefer_huge_pages(void* data, size_t bytes);

// An object of the calling thread's own, which ends with the thread.
struct ThreadState {
  virtual ~ThreadState() = default;
};
// Null until the thread has set it.
ThreadState* thread_state();
void set_thread_state(std::unique_ptr<ThreadState> state);

}  // namespace cleave::kernels
