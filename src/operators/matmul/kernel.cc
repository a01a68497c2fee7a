// Many small products of two computed tensors, read and written through strides. Each task packs one right operand,
// which stays in the cache while its rows go past.
#include "operators/matmul/kernel.h"
#include "kernels/scratch.h"
#include "kernels/simd/amx/split_matrix.h"
#include "kernels/simd/panels.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// A whole number of any kernel's tiles.
constexpr int64_t kRowsAtOnce = 48;

// The same product, transposed.
MatrixProducts with_sides_swapped(MatrixProducts work) {
  std::swap(work.rows, work.columns);
  std::swap(work.left, work.right);
  std::swap(work.left_layout, work.right_layout);
  for (MatrixLayout* layout : {&work.left_layout, &work.right_layout, &work.output_layout})
    std::swap(layout->row_stride, layout->column_stride);
  return work;
}

int64_t offset_of(const MatrixProducts& work, const MatrixLayout& layout, int64_t matrix) {
  int64_t offset = 0;
  for (size_t axis = work.batch.size(); axis-- > 0; matrix /= work.batch[axis])
    offset += matrix % work.batch[axis] * layout.batch_strides[axis];
  return offset;
}

Rows left_rows(const MatrixProducts& work, const float* left, Range rows, MutableRows buffer) {
  const MatrixLayout& layout = work.left_layout;
  if (layout.column_stride == 1) return {left + rows.begin * layout.row_stride, layout.row_stride};
  for (int64_t i = 0; i < work.k; ++i) {
    for (int64_t row = 0; row < rows.size(); ++row)
      buffer.row(row)[i] = left[(rows.begin + row) * layout.row_stride + i * layout.column_stride];
  }
  return buffer;
}

// Both operands are split, so each must meet enough of the other.
bool suits_tiles(const MatrixProducts& work) {
  if (work.tiles.unit == Tiles::kNone) return false;
  return work.tiles.at_any_size || std::min({work.rows, work.k, work.columns}) >= amx::kBlockRows;
}

// On the tiles if there is a `check`.
HWY_FLATTEN void multiply_matrix(const MatrixProducts& work, int64_t matrix, Range rows, amx::RangeCheck* check) {
  const int64_t padded = round_up(work.columns, kPanel);
  const Scratch panels(work.k * padded);
  const Scratch gathered(std::max(kRowsAtOnce, amx::kBlockRows) * spread_stride(work.k));
  const Scratch sums(kRowsAtOnce * padded);
  const MutableRows packed{panels.data(), work.k * kPanel};
  const float* right = work.right + offset_of(work, work.right_layout, matrix);
  if (work.right_layout.column_stride == 1) {
    pack_rows({right, work.right_layout.row_stride}, work.k, work.columns, packed);
  } else {
    pack_columns({right, work.right_layout.column_stride}, work.k, work.columns, 1, packed);
  }

  const float* left = work.left + offset_of(work, work.left_layout, matrix);
  const MutableRows output{work.output + offset_of(work, work.output_layout, matrix), work.output_layout.row_stride};
  const MutableRows buffer{gathered.data(), spread_stride(work.k)};
  if (check != nullptr) {
    amx::SplitMatrix split(work.tiles.unit, packed, work.k, work.columns);
    for (int64_t first = rows.begin; first < rows.end; first += amx::kBlockRows) {
      const Range part{first, std::min(first + amx::kBlockRows, rows.end)};
      split.multiply(left_rows(work, left, part, buffer), part.size(), output.from(first, 0));
    }
    return split.report(*check);
  }
  for (int64_t first = rows.begin; first < rows.end; first += kRowsAtOnce) {
    const Range part{first, std::min(first + kRowsAtOnce, rows.end)};
    const bool is_ragged = padded != work.columns;
    float_kernel().multiply({.rows = part.size(),
                             .k = work.k,
                             .panels = padded / kPanel,
                             .left = as_packed(left_rows(work, left, part, buffer)),
                             .right = as_packed(packed),
                             .sums = is_ragged ? MutableRows{sums.data(), padded} : output.from(first, 0)});
    for (int64_t row = 0; is_ragged && row < part.size(); ++row)
      copy_floats(sums.data() + row * padded, work.columns, output.row(first + row));
  }
}

}  // namespace

void multiply_matrices(const MatrixProducts& given, const Threads& threads) {
  const MatrixProducts work = given.output_layout.column_stride == 1 ? given : with_sides_swapped(given);
  int64_t matrices = 1;
  for (const int64_t size : work.batch) matrices *= size;
  const int64_t parts = std::min(ceil_div(2 * threads.width(), matrices), ceil_div(work.rows, kRowsAtOnce));
  const int64_t cycles = (work.rows / parts + kPanel) * work.k * ceil_div(work.columns, kLanes) / 2;
  const auto multiply_all = [&](amx::RangeCheck* check) {
    threads.for_ranges(matrices * parts, cycles, [&](Range items) {
      for (int64_t item = items.begin; item < items.end; ++item)
        multiply_matrix(work, item / parts, part_of(work.rows, parts, item % parts), check);
    });
  };
  if (suits_tiles(work)) {
    amx::RangeCheck check;
    multiply_all(&check);
    if (check.holds()) return;
  }
  multiply_all(nullptr);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
