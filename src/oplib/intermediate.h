// A tensor between two passes of one operator. It may be large, so it comes from the runtime's allocator.
#pragma once

#include <algorithm>

#include "oplib/operator.h"

namespace cleave::oplib {

class Intermediate {
 public:
  Intermediate(const Invocation& call, const Ints& shape) {
    input_.name = "an intermediate result";
    input_.shape = shape;
    input_.check_volume();
    memory_ = call.tensors().allocate(std::max<int64_t>(input_.count(), 1) * sizeof(float));
    input_.data = data();
  }

  float* data() const { return static_cast<float*>(memory_.get()); }
  const Input& as_input() const { return input_; }

 private:
  Input input_;
  RuntimeMemory memory_;
};

}  // namespace cleave::oplib
