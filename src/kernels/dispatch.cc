// Chooses among the builds of simd/. This file itself uses no instruction that a CPU may lack.
#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "kernels/kernels.h"

namespace cleave::kernels {

namespace avx512 {
extern const KernelTable kTable;
}
namespace avx2 {
extern const KernelTable kTable;
}
namespace portable {
extern const KernelTable kTable;
}

namespace {

#ifdef __x86_64__
const KernelTable* avx2_kernels() {
  const bool is_supported = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                            __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  return is_supported ? &avx2::kTable : nullptr;
}

const KernelTable* avx512_kernels() {
  const bool is_supported = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                            __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  return is_supported ? &avx512::kTable : nullptr;
}
#else
const KernelTable* avx2_kernels() { return nullptr; }
const KernelTable* avx512_kernels() { return nullptr; }
#endif

}  // namespace

InstructionSet choose_instruction_set() {
  const std::array<InstructionSet, 3> best_first{
      {{"avx512", avx512_kernels()}, {"avx2", avx2_kernels()}, {"portable", &portable::kTable}}};
  const char* variable = std::getenv("CLEAVE_ISA");
  const std::string limit = variable != nullptr ? variable : "";
  bool is_allowed = limit.empty();
  for (const InstructionSet& candidate : best_first) {
    is_allowed |= limit == candidate.name;
    if (is_allowed && candidate.kernels != nullptr) return candidate;
  }
  throw std::invalid_argument("CLEAVE_ISA is \"" + limit + "\", expected avx512, avx2 or portable");
}

}  // namespace cleave::kernels
