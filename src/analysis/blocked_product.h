// The inputs and sizes of ONNX Runtime's MatMulNBits, for the targets that lower it.
#pragma once

#include "ir/node.h"

namespace cleave::nbits {

enum Input : uint8_t { kData, kCodes, kScales, kZeroPoints, kGroupIndices, kBias };

struct BlockSizes {
  int64_t blocks() const { return (k + block - 1) / block; }

  int64_t columns;
  int64_t k;
  int64_t block;
  int64_t bits;
};

// Throws Decline unless it has codes of 4 or 8 bits, in blocks of neighbouring channels that start on a byte.
BlockSizes block_sizes(const Node& product);

}  // namespace cleave::nbits
