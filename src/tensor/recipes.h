// Tensors derived from weights. Large results are recipes: nothing is computed or held until the model is written.
// Elements must be whole bytes wide; see has_whole_byte_elements.
#pragma once

#include <span>

#include "tensor/tensor.h"

namespace cleave {

bool has_whole_byte_elements(DType type);

Tensor transposed(const Tensor& tensor, const Ints& perm);
Tensor concatenated(std::span<const Tensor> parts, int64_t axis);
// The indices from `begin` up to `end` along `axis`.
Tensor sliced(const Tensor& tensor, int64_t axis, int64_t begin, int64_t end);
Tensor broadcast_to(const Tensor& tensor, const Ints& shape);

// For float types. `other` broadcasts to the tensor's shape, and may be of another float type: the arithmetic is in
// double, and is rounded once to the tensor's type.
Tensor multiplied(const Tensor& tensor, const Tensor& other);
Tensor added(const Tensor& tensor, const Tensor& other);
// Whether no element is infinite or NaN. It reads them all.
bool is_finite(const Tensor& tensor);
// From any numeric type to a float type.
Tensor converted(const Tensor& tensor, DType type);

}  // namespace cleave
