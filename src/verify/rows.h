// Compares what follows a TopK or a suppression as a set of rows, since near ties may come out in either order.
#pragma once

#include <optional>
#include <vector>

#include "tensor/tensor.h"

namespace cleave {

// The tensors hold the columns of the same rows, as boxes, scores and labels do: their shapes agree up to `axis`.
// Returns `actual` with its rows along `axis` in the order of `expected`, or nothing if some row has no partner within
// the tolerances, which are one for each tensor.
std::optional<std::vector<Tensor>> with_rows_matched(const std::vector<Tensor>& expected,
                                                     const std::vector<Tensor>& actual, int64_t axis,
                                                     const std::vector<double>& tolerances);

}  // namespace cleave
