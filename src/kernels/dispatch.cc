// This file itself uses no instruction that a CPU may lack.
#include "kernels/dispatch.h"

#include <array>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "kernels/machine.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace cleave::kernels {

namespace {

#ifdef __x86_64__
bool has_avx2() {
  return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi") &&
         __builtin_cpu_supports("bmi2");
}

bool has_avx512() {
  return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
         __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
}

bool has_avx512_vnni() { return __builtin_cpu_supports("avx512vnni"); }

// Some compilers' __builtin_cpu_supports does not know it.
bool has_avx2_vnni() {
  std::array<unsigned, 4> registers{};
  auto& [eax, ebx, ecx, edx] = registers;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
}
#else
bool has_avx2() { return false; }
bool has_avx512() { return false; }
bool has_avx512_vnni() { return false; }
bool has_avx2_vnni() { return false; }
#endif

struct Candidate {
  InstructionSet set;
  bool is_supported;
};

// The best without tiles, but no better than `limit` unless that is empty.
InstructionSet choose_vectors(const std::string& limit) {
  // AMD's adders work beside its multipliers, where Intel's share their ports. AVX2 has too few registers to gain.
  const Pairs pairs = machine().is_amd ? Pairs::kWhereFaster : Pairs::kNever;
  static const auto best_first = std::to_array<Candidate>({
      {{"avx512-vnni", Build::kAvx512, DotProducts::kVnni, Tiles::kNone, pairs}, has_avx512() && has_avx512_vnni()},
      {{"avx512", Build::kAvx512, DotProducts::kNone, Tiles::kNone, pairs}, has_avx512()},
      {{"avx2-vnni", Build::kAvx2, DotProducts::kVnni}, has_avx2() && has_avx2_vnni()},
      {{"avx2", Build::kAvx2}, has_avx2()},
      {{"neon-i8mm", Build::kPortable, DotProducts::kSmmla}, has_arm_matrix_products()},
      {{"neon-dotprod", Build::kPortable, DotProducts::kSdot}, has_arm_dot_products()},
      {{"portable", Build::kPortable}, true},
  });
  bool is_allowed = limit.empty();
  for (const auto& [set, is_supported] : best_first) {
    is_allowed |= limit == set.name;
    if (is_allowed && is_supported) return set;
  }
  std::string known = "amx, amx-emulated";
  for (const Candidate& candidate : best_first)
    known += std::string(&candidate == &best_first.back() ? " or " : ", ") + candidate.set.name;
  throw std::invalid_argument("CLEAVE_ISA is \"" + limit + "\", expected " + known);
}

}  // namespace

InstructionSet choose_instruction_set() {
  const char* variable = std::getenv("CLEAVE_ISA");
  const std::string limit = variable != nullptr ? variable : "";
  const bool emulates = limit == "amx-emulated";
  if (!limit.empty() && limit != "amx" && !emulates) return choose_vectors(limit);
  const InstructionSet vectors = choose_vectors("");
  if (emulates) return {"amx-emulated", vectors.build, vectors.dot_products, Tiles::kEmulated};
  if (vectors.build != Build::kAvx512 || !may_use_tiles()) return vectors;
  return {"amx", vectors.build, vectors.dot_products, Tiles::kHardware};
}

}  // namespace cleave::kernels
