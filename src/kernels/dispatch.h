// The kernels are compiled once for each instruction set. This chooses among those builds.
#pragma once

#include "kernels/numbers.h"
#include "kernels/threads.h"

namespace cleave::kernels {

enum class Build : uint8_t { kPortable, kAvx2, kAvx512 };

struct InstructionSet {
  const char* name;
  Build build;
  DotProducts dot_products = DotProducts::kNone;
  Tiles::Unit tiles = Tiles::kNone;
  Pairs pairs = Pairs::kNever;
};

// The best that the CPU has, but no better than the one that the variable CLEAVE_ISA names at the time of the call.
// Throws std::invalid_argument if it names none.
InstructionSet choose_instruction_set();

}  // namespace cleave::kernels

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names.
#define CLEAVE_DECLARE_IN(build, name, Work)           \
  namespace build {                                    \
  void name(const Work& work, const Threads& threads); \
  }

// Declares `name` in each build, and an overload of `run` that calls it. It belongs in the namespace cleave::kernels.
#ifdef __x86_64__
#define CLEAVE_KERNEL(name, Work)                                                      \
  CLEAVE_DECLARE_IN(portable, name, Work)                                              \
  CLEAVE_DECLARE_IN(avx2, name, Work)                                                  \
  CLEAVE_DECLARE_IN(avx512, name, Work)                                                \
  inline void run(Build build, const Work& work, const Threads& threads) {             \
    if (build == Build::kAvx512) return avx512::name(work, threads);                   \
    build == Build::kAvx2 ? avx2::name(work, threads) : portable::name(work, threads); \
  }
#else
#define CLEAVE_KERNEL(name, Work)         \
  CLEAVE_DECLARE_IN(portable, name, Work) \
  inline void run(Build /*only*/, const Work& work, const Threads& threads) { portable::name(work, threads); }
#endif
// NOLINTEND(bugprone-macro-parentheses)
