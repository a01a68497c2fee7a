// Finds the words of a left operand that are not zero, for products that skip the rest. After a Relu that is half of
// the floats or more.
//
// A sum takes its other terms in the usual order, so it is the same number as in a register tile, though a zero may
// have the other sign. That leaves each block free to choose by its own data. Float weights must be finite, since zero
// times an infinity is NaN.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Whether the weights are integers, or floats that have a survey.
bool could_skip_zeros(const ProductKernel& kernel, const Weights& weights);
// For such weights. The first call reads all of the floats, so this is the last thing to ask.
bool are_finite(const Weights& weights);

// The time that skipping takes, as a share of the register tiles'. Rows are in runs of so many words, and `density` is
// the share of those that are not zero.
double time_of_skipping(const ProductKernel& kernel, int64_t words, int64_t columns, double density);

// Estimates that share for some floats, from a few of their rows.
double sample_density(Rows matrix, int64_t rows, int64_t k);

// A glance tells whether it is worth finding all the nonzeros.
bool looks_sparse(const ProductKernel& kernel, const BlockProduct& product);

// They serve each strip of a product's columns.
class Nonzeros {
 public:
  static constexpr int64_t kLongestSegment = 64;
  // A segment of six panels takes 24 KiB, and twelve sums leave a few registers free.
  static constexpr int64_t kMostPanels = std::min<int64_t>(6, 12 * kLanes / kPanel);

  // K is cut into segments, whose weights stay in the level 1 cache while the rows go past.
  struct Segment {
    // Where it starts in a left row and in a panel, in bytes.
    int64_t left_offset;
    int64_t right_offset;
    int64_t words;
    // For each row, bit i is set unless word i is zero.
    uint64_t* bits;
    uint64_t bits_of_any_row;
  };

  Nonzeros(const ProductKernel& kernel, const BlockProduct& whole);

  // Whether there are so few that skipping the rest is faster.
  bool are_few() const { return are_few_; }
  int64_t strip_columns() const { return strip_panels_ * kPanel; }
  std::span<const Segment> segments() const { return {segments_.data(), static_cast<size_t>(segment_count_)}; }

 private:
  int64_t segment_count_;
  ScratchOf<Segment> segments_;
  ScratchOf<uint64_t> bits_;
  int64_t strip_panels_;
  bool are_few_ = false;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
