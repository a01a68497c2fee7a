// A product on the tiles whose right operand is known only while running, and fits the level 2 cache.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/amx/split.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// It holds the thread's tiles and scratch memory, so it must be a local variable.
class SplitMatrix {
 public:
  // Row p of `panels` is [K, kPanel].
  SplitMatrix(Tiles::Unit unit, Rows panels, int64_t k, int64_t columns);

  // output = left @ this, for up to kBlockRows rows.
  void multiply(Rows left, int64_t rows, MutableRows output);
  void report(RangeCheck& check) const;

 private:
  Largest operands_;
  Largest right_operands_;
  Largest sums_;
  TileScope tiles_;
  int64_t k_;
  int64_t columns_;
  int64_t steps_;
  ByteScratch right_;
  ByteScratch left_;
  Scratch block_;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
