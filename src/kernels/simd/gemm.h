// The blocked, threaded product with packed weights, for any source of the left operand's rows.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Gives a block of the left operand: where it already lies, or after writing it to `buffer`. Each row of the buffer
// has a cache line to spare.
using RowSource = FunctionRef<Rows(Range rows, Range k_range, MutableRows buffer)>;

// Calls body(batch, floats) for a few rows at a time, so that the source's floats pass through the level 1 cache.
template <class Body>
HWY_INLINE void for_each_batch(RowSource source, Range rows, Range k_range, const Body& body) {
  constexpr int64_t kFloatsAtOnce = 4096;
  const int64_t stride = spread_stride(k_range.size() + kLineFloats);
  const int64_t batch = std::max<int64_t>(kFloatsAtOnce / stride, 1);
  const Scratch buffer(batch * stride);
  for (int64_t first = rows.begin; first < rows.end; first += batch) {
    const Range part{first, std::min(first + batch, rows.end)};
    body(part, source(part, k_range, {buffer.data(), stride}));
  }
}

// As `linear`, whose rows come from `source`. `work.input` is null unless it is where the source finds them.
//
// A task takes a block of rows that fills half of the level 2 cache past a range of panels, and fetches each strip of
// them while it multiplies by the one before.
void multiply(const Linear& work, RowSource source, const Threads& threads);

// The same by float products on vectors, which treat infinities and NaN as the operator's body does.
void multiply_in_floats(const Linear& work, RowSource source, const Threads& threads);

// Writes some rows and a part of K as a kernel takes them, and a scale for each row. Each row has room for one more
// multiple of the kernel's k_padding.
using RowPacker = FunctionRef<void(Range rows, Range k_range, MutablePackedRows to, float* scales)>;

// As `multiply`, for a caller that packs the rows itself.
void multiply_packed(const Linear& work, const ProductKernel& kernel, RowPacker packer, const Threads& threads);

// The same for rows that need no packing, since the kernel takes unsigned bytes.
void multiply_in_place(const Linear& work, const ProductKernel& kernel, RoundedRows left, const Threads& threads);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
