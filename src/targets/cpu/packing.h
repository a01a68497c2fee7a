// Weights in the kernels' layout: panels of 16 output channels, the last filled with zeros. All are float32 recipes,
// in which denormal weights are zeros.
#pragma once

#include "tensor/tensor.h"

namespace cleave {

// The same layout.
Tensor without_denormals(const Tensor& weights);
// [K, columns], or its transpose, to [panels, K, 16].
Tensor packed_matrix(const Tensor& matrix, bool is_transposed);
// The columns from `begin` up to `end` of a packed matrix or of packed filters, packed.
Tensor packed_columns(const Tensor& packed_source, int64_t begin, int64_t end);
// [outputs, inputs, taps...] to [panels, taps..., inputs, 16]. Each group of outputs starts a panel.
Tensor packed_filters(const Tensor& filters, int64_t groups = 1);

}  // namespace cleave
