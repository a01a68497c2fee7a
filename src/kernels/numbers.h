// The number formats of a product's operands, and the parts of a CPU that multiply them.
#pragma once

#include <cstddef>
#include <cstdint>

#include "abi/parts.h"

namespace cleave::kernels {

using abi::kPanel;
inline constexpr int64_t kLineBytes = 64;

enum class NumberFormat : uint8_t { kFloat, kInt16, kInt8, kInt4, kBlocked };

// A matrix [K, columns] as panels of kPanel columns, with zeros after the last column. A panel is a run of cache lines,
// in which each column has four bytes: one float, or two, four or eight integers that follow each other along K.
struct Weights {
  NumberFormat format = NumberFormat::kFloat;
  const std::byte* panels = nullptr;
  // The rest have an entry for each column of the panels. This is what one step of the integers stands for.
  const float* scales = nullptr;
  // For 16-bit integers on tiles: a whole number by which they may be multiplied without passing 32,639.
  const float* headroom = nullptr;
  // For bytes: their sum, which takes the other operand's zero point out of a product.
  const int32_t* column_sums = nullptr;
  // For a format in blocks, [panels, blocks, kPanel]: a byte and a scale for each block of a column. Each may be null.
  const std::byte* blocks = nullptr;
  const float* block_scales = nullptr;
};

// How the rows of an 8-bit product become bytes.
struct Quantiser {
  enum Kind : uint8_t {
    // Each row goes through (x - centre) * smoothing and a Hadamard transform, and gets a scale of its own.
    kRotatedRows,
    // As QuantizeLinear to uint8.
    kStatic,
  };

  Kind kind = kRotatedRows;
  // The size of the transform's blocks.
  int64_t rotation = 0;
  // Each has `period` entries, which repeat along a longer row.
  const float* centre = nullptr;
  const float* smoothing = nullptr;
  int64_t period = 0;
  // If it is static.
  float scale = 1;
  int32_t zero_point = 0;
};

// Vector instructions that sum several products of integers at once.
enum class DotProducts : uint8_t { kNone, kVnni, kSdot, kSmmla };

// Whether products may run on matrix tiles. See docs/amx.md.
struct Tiles {
  enum Unit : uint8_t { kNone, kHardware, kEmulated };

  Unit unit = kNone;
  // Otherwise the vector kernels keep the sizes at which they are faster.
  bool at_any_size = false;
};

// What a product may use beyond the vectors that its kernel was compiled for.
struct Extensions {
  DotProducts dot_products = DotProducts::kNone;
  Tiles tiles;
};

}  // namespace cleave::kernels
