// Matrices of floats for the arithmetic of quantising, and their products.
#pragma once

#include <algorithm>
#include <array>

#include "ir/model.h"
#include "runtime/registry.h"

namespace cleave {

// Loops over so many neighbouring columns at a time are vectorised.
inline constexpr int64_t kStripColumns = 16;
using Line = std::array<float, kStripColumns>;

struct Matrix {
  Matrix() = default;
  Matrix(int64_t row_count, int64_t column_count) : rows(row_count), columns(column_count), elements(rows * columns) {}

  float* row(int64_t index) { return elements.data() + index * columns; }
  const float* row(int64_t index) const { return elements.data() + index * columns; }
  Line line(int64_t index, int64_t column) const {
    Line numbers;
    std::copy_n(row(index) + column, kStripColumns, numbers.begin());
    return numbers;
  }
  void set_line(int64_t index, int64_t column, const Line& numbers) { std::ranges::copy(numbers, row(index) + column); }
  // The rows from `first` on. It must not outlive the matrix.
  Tensor view(int64_t first = 0) const;

  int64_t rows = 0;
  int64_t columns = 0;
  std::vector<float> elements;
};

// Multiplies in ONNX Runtime, since the compiler itself is built for any CPU.
class MatrixProducts {
 public:
  // `model` gives the operator's schema.
  MatrixProducts(const Model& model, int threads);

  // Adds factor * a @ b to the part of `sums` whose first row and first column are both `corner`.
  void add(float factor, const Tensor& a, const Tensor& b, Matrix& sums, int64_t corner = 0) const;

 private:
  OperatorRegistry registry_;
  Executor::Kernel multiply_;
};

}  // namespace cleave
