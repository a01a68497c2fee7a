// Runs an epilogue's program on a piece of the output that is still in the cache.
#pragma once

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Some rows and columns of the output, in their place or in a buffer.
struct OutputPiece {
  int64_t output_row(int64_t row) const { return output_rows != nullptr ? output_rows[row] : rows.begin + row; }

  MutableRows values;
  Range rows;
  Range columns;
  // For rows that do not follow one another in the output, the place of each. `rows` then only counts them.
  const int64_t* output_rows = nullptr;
};

// In place.
void run_program(const Program& program, const OutputPiece& whole);

// The whole epilogue, in place on some rows of a dense output, for a kernel that has no sums in registers.
void run_epilogue(const Epilogue& epilogue, float* output, Range rows, int64_t columns);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
