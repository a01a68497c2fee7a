// What the kernels' blocking is derived from.
#pragma once

#include <cstdint>

namespace cleave::kernels {

inline constexpr int64_t kHugePageBytes = 2 << 20;

struct Machine {
  // The size of one core's level 2 cache. The products are arranged so that they do not depend on the level 1 cache.
  int64_t level2_floats;
  // Those that this process may run on.
  int64_t processors;
};

const Machine& machine();

// Whether the CPU has AMX for bfloat16 and bytes, and the system lets this process use it. The first call asks for that
// permission, which holds for all threads. It is refused if one of them has a small alternate signal stack.
bool may_use_tiles();

// Asks the system to map the whole huge pages that lie inside a buffer as such. It is only a hint: it spares page
// faults and the TLB, and changes no contents.
void prefer_huge_pages(float* data, int64_t floats);

}  // namespace cleave::kernels
