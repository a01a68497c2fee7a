// What ONNX Runtime's CUDA provider computes, of its own operators.
#pragma once

#include <string>

#include "ir/node.h"

namespace cleave::cuda {

// The provider's contrib::Limits: why some release from 1.27 on, or some GPU, would not compute this node rightly.
// Empty if all do.
std::string why_not(const Node& node);

// Whether one block of threads moves all heads of a token. MultiHeadAttention unpacks no wider ones, and where they
// come unpacked it reads their bias even if there is none.
bool fits_one_block(int64_t heads, int64_t size);

// MultiHeadAttention takes a bias beside any number of queries if the number of keys is a multiple of this.
inline constexpr int64_t kKeyAlignment = 8;

}  // namespace cleave::cuda
