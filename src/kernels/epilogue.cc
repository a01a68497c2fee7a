#include "kernels/epilogue.h"

#include <algorithm>
#include <numeric>

namespace cleave::kernels {

std::vector<Instruction> allocate_registers(std::span<const abi::Step> steps) {
  // The value that each register holds.
  std::vector<int64_t> values(abi::kFirstStep);
  std::iota(values.begin(), values.end(), 0);
  const auto register_of = [&](int64_t value) {
    return value == abi::kAlpha ? abi::kAlpha : std::ranges::find(values, value) - values.begin();
  };

  std::vector<Instruction> instructions;
  for (int64_t index = 0; index < std::ssize(steps); ++index) {
    const abi::Step& step = steps[index];
    const auto is_dead = [&](int64_t value) {
      return std::ranges::none_of(steps.subspan(index + 1), [&](const abi::Step& later) { return later.reads(value); });
    };
    const int64_t result = std::ranges::find_if(values, is_dead) - values.begin();
    instructions.push_back(
        {step.operation, register_of(step.first), step.is_binary() ? register_of(step.second) : 0, result});
    values.resize(std::max(std::ssize(values), result + 1));
    values[result] = abi::kFirstStep + index;
  }
  return instructions;
}

}  // namespace cleave::kernels
