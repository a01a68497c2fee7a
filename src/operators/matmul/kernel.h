// The work of a TransposedMatMul.
#pragma once

#include <array>

#include "kernels/kernels.h"

namespace cleave::kernels {

inline constexpr size_t kMostBatchAxes = 4;

// Where the matrices of a tensor lie. The row stride or the column stride is 1. A batch stride of 0 broadcasts.
struct MatrixLayout {
  std::array<int64_t, kMostBatchAxes> batch_strides{};
  int64_t row_stride = 0;
  int64_t column_stride = 0;
};

// output = left @ right for each index into `batch`.
struct MatrixProducts {
  std::array<int64_t, kMostBatchAxes> batch{1, 1, 1, 1};
  int64_t rows = 0;
  int64_t k = 0;
  int64_t columns = 0;
  Tiles tiles;
  const float* left = nullptr;
  const float* right = nullptr;
  float* output = nullptr;
  MatrixLayout left_layout;
  MatrixLayout right_layout;
  MatrixLayout output_layout;
};

CLEAVE_KERNEL(multiply_matrices, MatrixProducts)

}  // namespace cleave::kernels
