// What a kernel does to its sums on their way to the output.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "abi/program.h"

namespace cleave::kernels {

using abi::Function;

struct Activation : abi::Operation {
  bool is_identity() const { return function == Function::kIdentity; }

  // Halves the work beside byte products. GELU then has an absolute error of 4e-5, and SiLU a relative one of 2e-4.
  bool is_rough = false;
};

// A step of a program, and where its result is kept.
struct Instruction : abi::Step {
  // The number by which later steps know the result.
  int64_t value = 0;
  int64_t result_register = 0;
};

// Gives the steps as few registers as it can, so that they stay in the level 1 cache. Some of the instructions may also
// run without the others.
std::vector<Instruction> allocate_registers(std::span<const abi::Step> steps);

// A tensor that broadcasts to the output, which is seen as [rows, columns].
struct Operand {
  // Null if there is no data. The divisions take longer than a short row does, so a single row is spared them.
  const float* row(int64_t output_row) const {
    return rows == 1 || data == nullptr ? data : data + output_row / repeats % rows * columns;
  }

  // Null if the program does not read it.
  const float* data = nullptr;
  // Each of its rows serves this many of the output in turn, and after the last they start again.
  int64_t repeats = 1;
  int64_t rows = 1;
  // 1, or as many as the output has.
  int64_t columns = 1;
};

struct Program {
  bool is_empty() const { return instructions.empty(); }

  std::span<const Instruction> instructions;
  std::array<Operand, abi::kMostOperands> operands{};
  // As for an Activation.
  bool is_rough = false;
};

// The default changes nothing.
struct Bounds {
  bool operator==(const Bounds&) const = default;

  float low = -std::numeric_limits<float>::infinity();
  float high = std::numeric_limits<float>::infinity();
};

// output = program(clamp(sum + bias + residual)). A kernel takes the steps before the program while the sums are in
// its registers, and runs the program on each piece of the output while that is in the cache.
struct Epilogue {
  const float* bias = nullptr;      // Null, or [columns].
  const float* residual = nullptr;  // Null, or shaped like the output.
  Bounds bounds;
  Program program;
};

// A byte stands for (byte - zero_point) * scale.
struct ByteGrid {
  float scale = 1;
  int32_t zero_point = 0;
};

// The sums and their bias are rounded to `product`. If there is a residual, it is added to those numbers, and the
// result is rounded to `sum`.
struct ByteOutput {
  uint8_t* data = nullptr;
  ByteGrid product;
  const uint8_t* residual = nullptr;  // Null, or shaped like the output.
  ByteGrid residual_grid;
  ByteGrid sum;
  // Of the bytes that are stored.
  int32_t least = 0;
  int32_t greatest = 255;
};

}  // namespace cleave::kernels
