// Threads share out the rows, as the products before and after mostly do. So a row tends to stay in one core's cache.
#include "operators/concat/kernel.h"

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

HWY_FLATTEN void copy_part(RowCopy::Part part, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row)
    copy_floats(part.from + row * part.from_stride, part.columns, part.to + row * part.to_stride);
}

}  // namespace

void copy_rows(const RowCopy& work, const Threads& threads) {
  int64_t columns = 0;
  for (const RowCopy::Part& part : work.parts) columns += part.columns;
  // Neighbouring parts share cache lines, so a block of whole rows should fit the level 1 cache.
  constexpr int64_t kBlockFloats = 2048;
  const int64_t block_rows = kBlockFloats / (columns + 1) + 1;
  threads.for_ranges(work.rows, columns + 4 * std::ssize(work.parts), [&](Range rows) {
    for (int64_t top = rows.begin; top < rows.end; top += block_rows) {
      for (const RowCopy::Part& part : work.parts) copy_part(part, {top, std::min(top + block_rows, rows.end)});
    }
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
