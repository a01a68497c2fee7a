// Between the public Array and our Tensor, without copies.
#pragma once

#include "cleave/array.h"
#include "tensor/tensor.h"

namespace cleave {

Tensor as_tensor(const Array& array);
// Throws Error for strings, and for types of less than a byte.
Array as_array(const Tensor& tensor);

}  // namespace cleave
