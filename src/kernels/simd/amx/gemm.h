// The blocked, threaded product of split numbers, with the stored weights as its right operand.
#pragma once

#include "kernels/simd/amx/left_operand.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// The bytes of the level 2 cache that a block of the left operand should take.
int64_t left_block_budget();
// Whether all the weights, once split, stay in the level 2 cache. Blocks may then be small at no cost.
bool weights_stay_split(const Linear& work);
// Into how many ranges the columns are cut, so that each thread has work.
int64_t count_column_blocks(const Linear& work, const LeftOperand::Plan& plan, const Threads& threads);

// As `linear`, whose rows come from `left`. Between the tile instructions a task fetches and splits the weights that it
// will need next, and fetches its next rows.
void multiply(const Linear& work, const LeftOperand& left, RangeCheck& check, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
