// The blocked, threaded product with packed weights, for any source of the left operand's rows.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Gives a block of the left operand: where it already lies, or after writing it to `buffer`. Each row of the buffer
// has a cache line to spare.
using RowSource = FunctionRef<Rows(Range rows, Range depths, MutableRows buffer)>;

// As `linear`, whose rows come from `source` and not from `work.input`. A task takes a block of rows that fills half
// of the level 2 cache past a range of panels, and fetches each panel while it multiplies by the one before.
void multiply(const Linear& work, RowSource source, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
