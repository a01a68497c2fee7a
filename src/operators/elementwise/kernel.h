// The work of an Elementwise.
#pragma once

#include "kernels/kernels.h"
#include "operators/elementwise/elementwise.h"

namespace cleave::kernels {

// Bit i stands for axis i.
using AxisSet = uint32_t;
using AxisSizes = std::array<int64_t, abi::elementwise::kMostAxes>;

// Every value is dense. Along each axis it either has the whole size, or has one element and broadcasts.
struct ElementwiseProgram {
  std::span<const Instruction> instructions;
  // Unused axes come first, with size 1. Only one that is reduced may be empty.
  AxisSizes sizes{};
  AxisSet reduced = 0;
  // For each value, the axes along which it has the whole size.
  std::array<AxisSet, abi::kFirstStep + abi::kMostSteps> axes{};
  // Null where the program does not read it.
  std::array<const float*, abi::kFirstStep> inputs{};
  float* output = nullptr;
};

CLEAVE_KERNEL(run_elementwise, ElementwiseProgram)

}  // namespace cleave::kernels
