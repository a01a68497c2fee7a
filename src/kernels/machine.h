// What the kernels' blocking is derived from.
#pragma once

#include <cstdint>

namespace cleave::kernels {

struct Machine {
  // The data caches of one core, in floats.
  int64_t level1_floats;
  int64_t level2_floats;
  // Those that this process may run on.
  int64_t processors;
};

const Machine& machine();

}  // namespace cleave::kernels
