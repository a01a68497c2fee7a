// Computes some rows and columns of a product on the calling thread. It knows nothing of where its rows come from or of
// how the work is shared out, so one kernel can feed it from the cache.
#pragma once

#include <optional>

#include "kernels/scratch.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Some rows of the left operand and a part of K, as a product kernel takes them.
struct PackedBlock {
  PackedRows rows;
  const float* scales = nullptr;
  Runs runs;
};

class OutputBlock {
 public:
  // Activations run on this many columns at once, while they are still in cache.
  static constexpr int64_t kFinishedColumns = 64;

  // `is_cut` says whether K comes in several parts. Row 0 of `output` is the first of `rows`, and has all the columns.
  OutputBlock(const Linear& work, const ProductKernel& kernel, Range rows, Range columns, bool is_cut,
              MutableRows output);

  // Adds one part of K, which counts its padding. The last part also applies the epilogue. Meanwhile it fetches each
  // strip of weights ahead, and in the end those for `next_k_range`.
  void accumulate(const PackedBlock& left, Range k_range, Range next_k_range) const;
  // The same for all of K, with weights that are in the cache already. Meanwhile it fetches these bytes.
  void compute_and_fetch(const PackedBlock& left, std::span<const std::byte> wanted) const;

 private:
  template <class LookaheadAfter>
  void multiply_strips(const PackedBlock& left, Range k_range, const LookaheadAfter& lookahead_after) const;
  void find_few_nonzeros(const PackedBlock& left, Range k_range, std::optional<Nonzeros>& nonzeros) const;
  BlockProduct product_with(const Weights& weights, const PackedBlock& left, Range columns, Range k_range) const;
  Lookahead lookahead(const Weights& weights, int64_t column, Range k_range) const;
  void multiply_into_output(BlockProduct& product, int64_t column, Range k_range) const;
  void multiply_into_buffer(BlockProduct& product, const Scratch& sums, int64_t column, Range k_range) const;
  void finish(Range columns) const;
  void combine(Range columns) const;

  bool is_last(Range k_range) const { return k_range.end == kernel_.padded(work_.k); }
  MutableRows output(int64_t column) const { return output_.from(0, column); }
  Rows residual(int64_t column) const;
  MutableRows buffer(const Scratch& sums, int64_t column) const;

  const Linear& work_;
  const ProductKernel& kernel_;
  const ProductRoutine& routine_;
  Range rows_;
  Range columns_;
  MutableRows output_;
  // Most kernels store whole panels, and none knows of gates. These columns go through a buffer.
  Range buffered_;
  int64_t buffer_columns_;
  int64_t buffer_stride_;
  Scratch values_;
  Scratch gates_;
  // The integer sums that wait between two parts of K. A gate's lie beside those of the values.
  int64_t carry_stride_;
  ScratchOf<int32_t> carry_;
};

// All the columns of some rows of a float product without a gate, in one call of the kernel. It fetches nothing ahead
// and skips no zeros, so it suits work that takes little longer than setting up an OutputBlock would.
void multiply_cached_rows(const Linear& work, const ProductKernel& kernel, Range rows, const PackedBlock& left);

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
