// Float products that skip the zeros of their left operand. After a Relu those are half of it or more.
//
// A sum takes its other terms in the usual order, so it gets the same bits as in a register tile. That leaves each
// block free to choose by its own data. The weights must be finite, since zero times an infinity is NaN.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/product_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// The time that skipping takes, as a share of the register tiles', with rows in runs of `k` and this share of nonzeros.
double time_of_skipping(int64_t k, int64_t columns, double density);

// The share of nonzeros among up to 64 floats of each of `samples` rows. Those lie on a diagonal, so that neither a few
// rows nor a few channels decide.
double sample_density(Rows matrix, int64_t rows, int64_t k, int64_t samples);

// A glance tells whether it is worth finding all the nonzeros.
bool looks_sparse(const BlockProduct& product);

// Where the left operand of a product is not zero. It serves each strip of that product's columns.
class Nonzeros {
 public:
  explicit Nonzeros(const BlockProduct& whole);

  // Whether there are so few that skipping the rest is faster.
  bool are_few() const { return are_few_; }
  int64_t strip_columns() const { return strip_panels_ * kPanel; }
  void multiply(const BlockProduct& strip) const;

 private:
  template <int64_t kVectors>
  class Strip;

  // K is cut into segments, whose weights stay in the level 1 cache while the rows go past.
  struct Segment {
    // Where it starts in a left row, in floats, and in a panel, in bytes.
    int64_t left_offset;
    int64_t right_offset;
    int64_t length;
    // Bit i is set if element i of any row is not zero.
    uint64_t used;
  };

  int64_t segment_count_;
  ScratchOf<Segment> segments_;
  // [segment, row]: the bits of each row.
  ScratchOf<uint64_t> bits_;
  int64_t strip_panels_;
  bool are_few_ = false;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
