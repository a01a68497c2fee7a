// Takes blocks of sums through the epilogue to the output.
#pragma once

#include "kernels/simd/amx/left_operand.h"
#include "kernels/simd/amx/strips.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {

// Where K is cut into several blocks, their sums meet here, as [strip][pair of row tiles][kPlaneSums].
struct PartialSums {
  float* data;
  bool is_first;
  bool is_last;
};

// Finishes the blocks of one LeftBlock in turn: down its pairs of row tiles, and then along the strips.
class BlockEpilogue {
 public:
  BlockEpilogue(const Linear& work, const LeftBlock& left, int64_t points, Range strips, const PartialSums& partial);

  // A strip's share of each row is too short a run for the hardware to foresee. Later strips are fetched while the one
  // before them is finished.
  void fetch_first_strip(int64_t pair) const;
  // `sums` has the format's planes, and may be overwritten.
  void finish_next(std::byte* sums);
  // The same for one pair of tiles under Winograd's method, whose points' sums follow one another.
  void finish_points(const std::byte* sums);
  const Largest& largest() const { return largest_; }

 private:
  void enter_strip();
  void leave_block();
  template <Format kFormat>
  void transform_points(const std::byte* sums);
  template <Format kFormat, class Body>
  void for_each_row(const std::byte* sums, const Body& body);
  template <Format kFormat>
  void finish(std::byte* sums);
  template <Format kFormat, class Columns, bool kHasResidual>
  void write(const std::byte* sums, const Columns& columns);

  alignas(kLineBytes) std::array<float, kStripColumns> bias_{};
  alignas(kLineBytes) std::array<float, kStripColumns> scales_{};
  Largest largest_;
  const Linear& work_;
  Strips strips_;
  Program program_;
  const LeftBlock& left_;
  int64_t points_;
  PartialSums partial_;
  bool streams_;
  int64_t strip_;
  int64_t last_strip_;
  // The next block's first row within the LeftBlock.
  int64_t top_ = 0;
};

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();
