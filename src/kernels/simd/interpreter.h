// Runs a program's steps on a piece of a tensor that fits the level 1 cache. Each step passes over the whole piece, so
// interpreting it costs little.
#pragma once

#include "kernels/scratch.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {

// Where the elements of one of a program's values lie. A stride of 0 gives all rows the same.
struct ValueView {
  Rows rows;
  // Whether each row is one number, which stands for all its columns.
  bool is_splat = false;
};

class Interpreter {
 public:
  // The most elements of a piece.
  static constexpr int64_t kPieceFloats = 1024;

  // The instructions have no reduction. `is_rough` is as for an Activation.
  Interpreter(std::span<const Instruction> instructions, bool is_rough);

  // The caller sets the values that the instructions read and do not compute.
  ValueView& view(int64_t value) { return views_[value]; }
  // The last result goes to `to`, which may be where an argument lies. If that is null, it stays in a register.
  void run(int64_t rows, int64_t columns, MutableRows to);

 private:
  std::span<const Instruction> instructions_;
  bool is_rough_;
  bool needs_denormals_;
  Scratch registers_;
  std::array<ValueView, abi::kFirstStep + abi::kMostSteps> views_;
};

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();
