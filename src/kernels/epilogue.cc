#include "kernels/epilogue.h"

#include <algorithm>

namespace cleave::kernels {

std::vector<Instruction> allocate_registers(std::span<const abi::Step> steps) {
  // The value that each register holds.
  std::vector<int64_t> values;
  std::vector<Instruction> instructions;
  for (int64_t index = 0; index < std::ssize(steps); ++index) {
    // A result may be larger than an argument that broadcasts, so it cannot take that one's place.
    const auto is_dead = [&](int64_t value) {
      return std::ranges::none_of(steps.subspan(index), [&](const abi::Step& later) { return later.reads(value); });
    };
    const int64_t place = std::ranges::find_if(values, is_dead) - values.begin();
    values.resize(std::max(std::ssize(values), place + 1));
    values[place] = abi::kFirstStep + index;
    instructions.push_back({steps[index], values[place], place});
  }
  return instructions;
}

}  // namespace cleave::kernels
