// The work of a LayerNorm.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// Layer normalisation of each row of input + residual, or RMS normalisation if it does not centre.
struct RowNormalisation {
  int64_t rows = 0;
  int64_t columns = 0;
  bool centres = true;
  float epsilon = 0;
  const float* input = nullptr;
  const float* residual = nullptr;  // May be null.
  // Each has a row for all, or one for each entry of the batch.
  Operand gain;
  Operand bias;  // May be null.
  float* output = nullptr;
  float* sum = nullptr;  // Null, or where input + residual is wanted too.
};

CLEAVE_KERNEL(normalise_rows, RowNormalisation)

}  // namespace cleave::kernels
