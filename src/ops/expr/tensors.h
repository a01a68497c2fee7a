// Making, rearranging, cutting and joining tensors. Axes may be negative, and sizes may be computed.
#pragma once

#include "ops/expr/expr.h"

namespace cleave {

Expr full(Builder& builder, DType dtype, const ExprLikes& shape, double element);
// 0, 1, ..., count - 1
Expr arange(Builder& builder, const ExprLike& count, DType dtype = DType::kI64);
// `on` where the position along the new axis equals the index, and `off` elsewhere.
Expr one_hot(Expr indices, const ExprLike& depth, int64_t axis, const ExprLike& on, const ExprLike& off);

// In `shape`, -1 is inferred and 0 is a size.
Expr reshape(Expr x, const ExprLikes& shape);
// A tensor of one element, with rank 0.
Expr as_scalar(Expr x);
Expr expand(Expr x, const ExprLikes& shape);

// Each of these returns x itself if it has nothing to do.
Expr squeeze(Expr x, const Ints& axes);
Expr unsqueeze(Expr x, const Ints& axes);
Expr transpose(Expr x, const Ints& perm);
Expr reverse(Expr x, const Ints& axes);
Expr reduce(const OpDef& op, Expr x, const Ints& axes, bool keeps_axes);

// Swaps the last two axes.
Expr transpose_matrices(Expr x);
// A vector, shaped to broadcast along `axis` of a tensor of this rank.
Expr along_axis(Expr vector, int64_t axis, int64_t rank);

// Bounds may be negative, or out of range.
Expr slice(Expr x, int64_t axis, const ExprLike& begin, const ExprLike& end, const ExprLike& step = 1);
// The axes of `indices` take the place of `axis`, so a number drops it.
Expr gather(Expr x, int64_t axis, const ExprLike& indices);
Exprs split(Expr x, int64_t axis, const ExprLikes& sizes);
Exprs split_evenly(Expr x, int64_t axis, int64_t count);
Expr concat(const Exprs& parts, int64_t axis);
Expr stack(Exprs parts, int64_t axis);

// `amounts` has all the beginnings and then all the ends, one for each axis. Negative amounts crop. It adds zeros
// unless `fill` is given.
Expr pad(Expr x, const ExprLikes& amounts, const ExprLike& fill = nullptr);
// Extends one axis at its end to `length`, which it must not pass already.
Expr pad_to(Expr x, int64_t axis, const ExprLike& length, double fill);
// How much "same" padding adds to an axis in all, so that windows of `span` fit ceil(length / stride) times.
Expr same_padding(Expr length, int64_t span, int64_t stride);

}  // namespace cleave
