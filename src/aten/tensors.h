// The functions of ops/expr/tensors.h with Python's conventions, and others that only PyTorch's operators need. Axes
// may be negative, and sizes may be computed.
#pragma once

#include <functional>

#include "aten/expr.h"

namespace cleave::aten {

Exprs operator+(Exprs front, const Exprs& back);
// `sizes` with one entry replaced by several.
Exprs spliced(Exprs sizes, int64_t axis, const Exprs& entries);
Expr product_of(const Exprs& numbers);
// An integer, as Python's int() gives it.
Expr to_integer(Expr number);

// One size may be -1.
Expr reshape(Expr x, const Exprs& sizes);
Expr reshape_like(Expr x, Expr model);
Expr flatten(Expr x);
// Merges the axes from `first` to `last`.
Expr flatten(Expr x, int64_t first, int64_t last);
Expr unsqueeze(Expr x, int64_t axis);
Expr squeeze(Expr x, const Ints& axes);
// A vector, shaped to broadcast along `axis` of a tensor of this rank.
Expr along(Expr vector, int64_t axis, int64_t rank);
Expr permute(Expr x, const Ints& order);
Expr transpose(Expr x, int64_t a, int64_t b);
Expr move_axis(Expr x, int64_t from, int64_t to);
Expr expand(Expr x, const Exprs& sizes);
Expr expand_like(Expr x, Expr model);
// All at their common shape.
Exprs broadcast_together(Exprs tensors);

// As Python slices: bounds may be None, negative or out of range.
Expr slice(Expr x, int64_t axis, Expr start, Expr end, Expr step = 1);
// `index` may have any rank; a number drops the axis.
Expr take(Expr x, int64_t axis, Expr index);
Expr take_along(Expr x, int64_t axis, Expr index);
// The position that an index means if negative ones count from the end.
Expr wrapped(Expr index, Expr size);
Exprs split(Expr x, int64_t axis, const Exprs& sizes);
Expr concat(const Exprs& parts, int64_t axis);
Expr stack(const Exprs& parts, int64_t axis);
// One amount for each of the last axes. Negative amounts crop.
Expr pad(Expr x, const Exprs& before, const Exprs& after, Expr fill = 0);
// `reduction` is ONNX's: "add", "mul", "max", "min", or empty to overwrite. `index` and `source` have one shape.
Expr scatter_along(Expr x, int64_t axis, Expr index, Expr source, std::string_view reduction = "");
// x[..., index, ...] = source, for a rank-1 index.
Expr scatter_slices(Expr x, int64_t axis, Expr index, Expr source, std::string_view reduction = "");

Expr full(const Exprs& sizes, Expr fill, DType type);
Expr full_like(Expr x, Expr fill);
// int64 from 0.
Expr arange(Expr count);
// Each element's row-major position, as int64.
Expr positions_like(Expr x);

// Reducing no axes leaves the tensor as it is.
Expr reduce(const OpDef& op, Expr x, const Ints& axes, bool keep = false);
Expr sum(Expr x, const Ints& axes, bool keep = false);
Expr mean(Expr x, const Ints& axes, bool keep = false);
Expr cumsum(Expr x, int64_t axis);
Expr matmul(Expr a, Expr b);
// Mixes the entries of one axis by a matrix of [old size, new size].
Expr mix_axis(Expr x, int64_t axis, Expr matrix);

// Runs an operator for [batch, channels, spatial...] on a tensor that may lack the batch.
Exprs batched(Expr x, int64_t spatial_rank, const std::function<Exprs(Expr)>& operation);

}  // namespace cleave::aten
