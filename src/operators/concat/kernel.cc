// Threads share out the rows, as the products before and after mostly do. So a row tends to stay in one core's cache.
#include "operators/concat/kernel.h"

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// The last vector may overlap the one before.
HWY_INLINE void interleave(const float* first, const float* second, int64_t count, float* to) {
  if (count < kLanes) {
    for (int64_t i = 0; i < count; ++i) {
      to[2 * i] = first[i];
      to[2 * i + 1] = second[i];
    }
    return;
  }
  for (int64_t next = 0; next < count; next += kLanes) {
    const int64_t i = std::min(next, count - kLanes);
    hn::StoreInterleaved2(load(first + i), load(second + i), Floats(), to + 2 * i);
  }
}

HWY_FLATTEN void copy_part(RowCopy::Part part, Range rows) {
  if (part.between != nullptr) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      const int64_t start = row * part.from_stride;
      interleave(part.from + start, part.between + start, part.columns, part.to + row * part.to_stride);
    }
    return;
  }
  for (int64_t row = rows.begin; row < rows.end; ++row)
    copy_floats(part.from + row * part.from_stride, part.columns, part.to + row * part.to_stride);
}

}  // namespace

void copy_rows(const RowCopy& work, const Threads& threads) {
  int64_t columns = 0;
  for (const RowCopy::Part& part : work.parts) columns += part.columns * (part.between != nullptr ? 2 : 1);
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
