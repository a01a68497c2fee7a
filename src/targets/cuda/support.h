// What ONNX Runtime's CUDA provider computes, of its own operators.
#pragma once

#include <string>

#include "ir/node.h"

namespace cleave::cuda {

// The provider's contrib::Limits: why some release from 1.27 on, or some GPU, would not compute this node rightly.
// Empty if all do.
std::string why_not(const Node& node);

// MultiHeadAttention takes a bias beside any number of queries if the number of keys is a multiple of this.
inline constexpr int64_t kKeyAlignment = 8;

}  // namespace cleave::cuda
