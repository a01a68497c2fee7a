// What the kernels' blocking is derived from.
#pragma once

#include <cstddef>
#include <cstdint>

namespace cleave::kernels {

inline constexpr int64_t kHugePageBytes = 2 << 20;

struct Machine {
  int64_t level2_floats() const { return level2_bytes / static_cast<int64_t>(sizeof(float)); }

  // The size of one core's level 2 cache. The products are arranged so that they do not depend on the level 1 cache.
  int64_t level2_bytes;
  // Those that this process may run on.
  int64_t processors;
};

const Machine& machine();

// Whether the CPU has AMX for bfloat16 and bytes, and the system lets this process use it. The first call asks for that
// permission, which holds for all threads. It is refused if one of them has a small alternate signal stack.
bool may_use_tiles();

// Whether it is an Arm CPU with sdot, and one with smmla too.
bool has_arm_dot_products();
bool has_arm_matrix_products();

// Asks the system to map the whole huge pages that lie inside a buffer as such. It is only a hint: it spares page
// faults and the TLB, and changes no contents.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace cleave::kernels
