// Chooses among the builds of simd/. This file itself uses no instruction that a CPU may lack.
#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "kernels/kernels.h"
#include "kernels/machine.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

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

bool has_avx512_vnni() { return __builtin_cpu_supports("avx512vnni"); }

// Some compilers' __builtin_cpu_supports does not know it.
bool has_avx2_vnni() {
  std::array<unsigned, 4> registers{};
  auto& [eax, ebx, ecx, edx] = registers;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
}
#else
bool has_avx512_vnni() { return false; }
bool has_avx2_vnni() { return false; }
const KernelTable* avx2_kernels() { return nullptr; }
const KernelTable* avx512_kernels() { return nullptr; }
#endif

// The best without tiles, but no better than `limit` unless that is empty.
InstructionSet choose_vectors(const std::string& limit) {
  static const auto best_first = std::to_array<InstructionSet>({
      {"avx512-vnni", has_avx512_vnni() ? avx512_kernels() : nullptr, Arithmetic::kInt16WithVnni},
      {"avx512", avx512_kernels(), Arithmetic::kInt16},
      {"avx2-vnni", has_avx2_vnni() ? avx2_kernels() : nullptr, Arithmetic::kInt16WithVnni},
      {"avx2", avx2_kernels(), Arithmetic::kInt16},
      {"portable", &portable::kTable, Arithmetic::kInt16},
  });
  bool is_allowed = limit.empty();
  for (const InstructionSet& candidate : best_first) {
    is_allowed |= limit == candidate.name;
    if (is_allowed && candidate.kernels != nullptr) return candidate;
  }
  throw std::invalid_argument("CLEAVE_ISA is \"" + limit +
                              "\", expected amx, amx-emulated, avx512-vnni, avx512, avx2-vnni, avx2 or portable");
}

}  // namespace

InstructionSet choose_instruction_set() {
  const char* variable = std::getenv("CLEAVE_ISA");
  const std::string limit = variable != nullptr ? variable : "";
  const bool emulates = limit == "amx-emulated";
  if (!limit.empty() && limit != "amx" && !emulates) return choose_vectors(limit);
  const InstructionSet vectors = choose_vectors("");
  if (emulates) return {"amx-emulated", vectors.kernels, vectors.int16, Tiles::kEmulated};
  if (vectors.kernels != avx512_kernels() || !may_use_tiles()) return vectors;
  return {"amx", vectors.kernels, vectors.int16, Tiles::kHardware};
}

}  // namespace cleave::kernels
