// Finds the heads in the inputs of Attention and Rotary.
#pragma once

#include "oplib/operator.h"

namespace cleave::oplib {

// Sizes that broadcast against each other, as they are met.
class CommonSize {
 public:
  // Returns the stride to use along that axis of the input.
  int64_t join(const Input& input, int64_t size, int64_t stride) {
    if (size == 1) return 0;
    if (size_ != 1 && size_ != size)
      input.reject("a size of 1 or " + std::to_string(size_) + " in place of " + std::to_string(size));
    size_ = size;
    return stride;
  }
  int64_t size() const { return size_; }

 private:
  int64_t size_ = 1;
};

struct HeadLayout {
  int64_t heads;
  int64_t size;
  int64_t offset;

  // Columns from `offset` on of [batch, tokens, width], or the whole of [batch, heads, tokens, size].
  kernels::Heads view(const Input& input, CommonSize& batch, CommonSize& tokens) const {
    const Ints& shape = input.shape;
    const bool fits = shape.size() == 3 ? offset + heads * size <= shape[2]
                                        : shape.size() == 4 && offset == 0 && shape[1] == heads && shape[3] == size;
    if (!fits) input.reject(std::to_string(heads) + " heads of size " + std::to_string(size));
    const bool is_heads_first = shape.size() == 4;
    const int64_t count = shape[shape.size() - 2];
    const int64_t matrix = count * shape.back();
    return {.data = matrix == 0 || shape[0] == 0 ? input.data : input.data + offset,
            .batch_stride = batch.join(input, shape[0], is_heads_first ? heads * matrix : matrix),
            .head_stride = is_heads_first ? matrix : size,
            .token_stride = tokens.join(input, count, shape.back())};
  }
};

// Tensors of rank 4 that broadcast to one shape, in which the tokens may be either of the middle axes.
class BroadcastHeads {
 public:
  explicit BroadcastHeads(const Ints& shape) : shape_(shape) {}

  // The kernels share out the tokens, so the longer axis counts as those.
  bool heads_first() const { return shape_[2] > shape_[1]; }
  int64_t heads() const { return shape_[heads_first() ? 1 : 2]; }
  int64_t tokens() const { return shape_[heads_first() ? 2 : 1]; }

  kernels::Heads view(const Input& input) const {
    bool fits = input.shape.size() == 4 && input.shape[3] == shape_[3];
    for (size_t axis = 0; fits && axis < 3; ++axis) fits = input.shape[axis] == 1 || input.shape[axis] == shape_[axis];
    if (!fits) input.reject("a shape that broadcasts to " + to_string(shape_) + ", with that rank and last size");
    return dense(input, heads_first());
  }

  // An axis of size 1 broadcasts.
  static kernels::Heads dense(const Input& input, bool heads_first) {
    std::array<int64_t, 3> strides{};
    for (int64_t axis = 2, stride = input.shape[3]; axis >= 0; stride *= input.shape[axis--])
      strides[axis] = input.shape[axis] == 1 ? 0 : stride;
    return {input.data, strides[0], strides[heads_first ? 1 : 2], strides[heads_first ? 2 : 1]};
  }

 private:
  Ints shape_;
};

}  // namespace cleave::oplib
