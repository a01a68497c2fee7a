// What the kernels' blocking is derived from.
#pragma once

#include <cstdint>

namespace cleave::kernels {

struct Machine {
  // The size of one core's level 2 cache. The products are arranged so that they do not depend on the level 1 cache.
  int64_t level2_floats;
  // Those that this process may run on.
  int64_t processors;
};

const Machine& machine();

}  // namespace cleave::kernels
