// Whether weights survive being stored in half precision.
#pragma once

#include "tensor/tensor.h"

namespace cleave {

// For float32. False if a finite element would overflow, if an element of a vector would become 0, or if more than a
// quarter of the rows lie wholly below the smallest normal half.
bool fits_half_precision(const Tensor& tensor);

}  // namespace cleave
