#include "ops/expr/tensors.h"

#include <algorithm>

#include "base/error.h"

namespace cleave {

Expr full(Builder& builder, DType dtype, const ExprLikes& shape, double element) {
  if (!is_numeric(dtype)) throw_decline("it makes a tensor of {}, which is not a type of number", dtype);
  return emit(builder, op::ConstantOfShape, {pack(builder, shape)},
              {{attr::kValue, Tensor::filled(dtype, {1}, element)}});
}

Expr arange(Builder& builder, const ExprLike& count, DType dtype) {
  const Expr limit = count.in(builder, DType::kI64).to(DType::kI64);
  return apply(op::Range, 0, as_scalar(limit), 1).to(dtype);
}

Expr one_hot(Expr indices, const ExprLike& depth, int64_t axis, const ExprLike& on, const ExprLike& off) {
  const int64_t axes_after = axis < 0 ? -1 - axis : indices->rank() - normalise_axis(axis, indices->rank() + 1);
  const Expr positions = unsqueeze(arange(indices.builder(), depth), iota(1, axes_after + 1));
  return where(equal(unsqueeze(indices.to(DType::kI64), {axis}), positions), on, off);
}

Expr reshape(Expr x, const ExprLikes& shape) {
  const Expr target = pack(x.builder(), shape);
  const auto known = known_ints(target);
  // Without this attribute, ONNX reads a size of 0 as "copy".
  return emit(x.builder(), op::Reshape, {x, target}, {{attr::kAllowzero, !known || contains(*known, 0)}});
}

Expr as_scalar(Expr x) { return x->has_rank(0) ? x : reshape(x, {}); }

Expr expand(Expr x, const ExprLikes& shape) { return apply(op::Expand, x, pack(x.builder(), shape)); }

Expr squeeze(Expr x, const Ints& axes) { return axes.empty() ? x : apply(op::Squeeze, x, axes); }

Expr unsqueeze(Expr x, const Ints& axes) { return axes.empty() ? x : apply(op::Unsqueeze, x, axes); }

Expr transpose(Expr x, const Ints& perm) {
  if (is_permutation(perm) && std::ranges::is_sorted(perm)) return x;
  return emit(x.builder(), op::Transpose, {x}, {{attr::kPerm, perm}});
}

Expr reverse(Expr x, const Ints& axes) {
  if (axes.empty()) return x;
  const Ints backwards(axes.size(), -1);
  return apply(op::Slice, x, backwards, Ints(axes.size(), INT64_MIN), axes, backwards);
}

Expr reduce(const OpDef& op, Expr x, const Ints& axes, bool keeps_axes) {
  if (axes.empty()) return x;
  const Ints listed = x->has_shape() ? normalise_axes(axes, x->rank()) : axes;
  return emit(x.builder(), op, {x, listed}, {{attr::kKeepdims, keeps_axes}});
}

Expr transpose_matrices(Expr x) {
  if (x->rank() < 2) fail("{} is not a matrix", x->type());
  Ints perm = iota(0, x->rank());
  std::swap(perm[perm.size() - 2], perm.back());
  return transpose(x, perm);
}

Expr along_axis(Expr vector, int64_t axis, int64_t rank) {
  return unsqueeze(vector, iota(1, axis < 0 ? -axis : rank - axis));
}

Expr slice(Expr x, int64_t axis, const ExprLike& begin, const ExprLike& end, const ExprLike& step) {
  Builder& builder = x.builder();
  return emit(builder, op::Slice,
              {x, pack(builder, {begin}), pack(builder, {end}), Ints{axis},
               step.integers() == Ints{1} ? nullptr : pack(builder, {step})});
}

Expr gather(Expr x, int64_t axis, const ExprLike& indices) {
  return emit(x.builder(), op::Gather, {x, indices.in(x.builder(), DType::kI64)}, {{attr::kAxis, axis}});
}

Exprs split(Expr x, int64_t axis, const ExprLikes& sizes) {
  const Expr lengths = pack(x.builder(), sizes);
  const int64_t count = lengths->dim(0).constant().value_or(0);
  if (count == 0) fail("the number of pieces is not known");
  return emit_all(x.builder(), op::Split, {x, lengths}, {{attr::kAxis, axis}}, count);
}

Exprs split_evenly(Expr x, int64_t axis, int64_t count) {
  constexpr int64_t kMostPieces = 1 << 16;
  if (count < 1 || count > kMostPieces) fail("it cannot make {} pieces", count);
  if (count == 1) return {x};
  const auto length = x->has_shape() ? x->dim(axis).constant() : std::nullopt;
  if (length && *length % count != 0) fail("axis {} of {} does not divide into {} pieces", axis, x->type(), count);
  return emit_all(x.builder(), op::Split, {x}, {{attr::kAxis, axis}}, count);
}

Expr concat(const Exprs& parts, int64_t axis) {
  if (parts.empty()) fail("it has no tensors");
  return emit(builder_of(parts), op::Concat, parts, {{attr::kAxis, axis}});
}

Expr stack(Exprs parts, int64_t axis) {
  for (Expr& part : parts) part = unsqueeze(part, {axis});
  return concat(parts, axis);
}

Expr pad(Expr x, const ExprLikes& amounts, const ExprLike& fill) {
  return apply(op::Pad, x, pack(x.builder(), amounts), fill);
}

Expr pad_to(Expr x, int64_t axis, const ExprLike& length, double fill) {
  ExprLikes amounts(2 * x->rank(), 0);
  amounts[x->rank() + normalise_axis(axis, x->rank())] = pack(x.builder(), {length}) - x.size(axis);
  return pad(x, amounts, fill);
}

Expr same_padding(Expr length, int64_t span, int64_t stride) {
  const Expr last_start = ((length + (stride - 1)) / stride - 1) * stride;
  return maximum(last_start + span - length, 0);
}

}  // namespace cleave
