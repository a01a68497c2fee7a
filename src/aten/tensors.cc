#include "aten/tensors.h"

#include <algorithm>

#include "base/error.h"
#include "ops/expr/tensors.h"
#include "ops/queries.h"

namespace cleave::aten {
namespace {

Expr shape_of(Expr x) { return emit(op::Shape, {x.value()}); }

Expr reshape_to(Expr x, Expr shape) {
  const auto fixed = known_ints(shape.value());
  if (fixed && x.value()->type().shape == to_shape(*fixed)) return x.value();
  return folded(cleave::reshape(x.plain(), {shape.value()}));
}

}  // namespace

Exprs operator+(Exprs front, const Exprs& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Exprs spliced(Exprs sizes, int64_t axis, const Exprs& entries) {
  sizes.insert(sizes.erase(sizes.begin() + normalise_axis(axis, std::ssize(sizes))), entries.begin(), entries.end());
  return sizes;
}

Expr product_of(const Exprs& numbers) {
  Expr result = 1;
  for (const Expr number : numbers) result = result * number;
  return result;
}

Expr to_integer(Expr number) { return Expr::item(number.to(DType::kI64)); }

Expr reshape(Expr x, const Exprs& sizes) { return reshape_to(x, pack(sizes)); }

Expr reshape_like(Expr x, Expr model) {
  return have_same_shape(x.value(), model.value()) ? x : reshape_to(x, shape_of(model));
}

Expr flatten(Expr x) { return x.value()->has_rank(1) ? x : reshape(x, {-1}); }

Expr flatten(Expr x, int64_t first, int64_t last) {
  first = normalise_axis(first, x.rank());
  last = normalise_axis(last, x.rank());
  if (first > last) fail("axis {} comes after axis {}", first, last);
  if (first == last) return x;
  return reshape(x, x.sizes(0, first) + Exprs{product_of(x.sizes(first, last + 1))} + x.sizes(last + 1, x.rank()));
}

Expr unsqueeze(Expr x, int64_t axis) {
  return folded(cleave::unsqueeze(x.plain(), {normalise_axis(axis, x.rank() + 1)}));
}

Expr squeeze(Expr x, const Ints& axes) {
  return axes.empty() ? x : folded(cleave::squeeze(x.plain(), normalise_axes(axes, x.rank())));
}

Expr along(Expr vector, int64_t axis, int64_t rank) {
  axis = normalise_axis(axis, rank);
  return axis == rank - 1 ? vector : folded(cleave::along_axis(vector.plain(), axis, rank));
}

Expr permute(Expr x, const Ints& order) {
  Ints perm;
  for (const int64_t axis : order) perm.push_back(normalise_axis(axis, x.rank()));
  if (std::ssize(perm) != x.rank() || !is_permutation(perm)) {
    fail("{} does not permute the axes of {}", to_string(order), x.value()->type());
  }
  return std::ranges::is_sorted(perm) ? x : folded(cleave::transpose(x.plain(), perm));
}

Expr transpose(Expr x, int64_t a, int64_t b) {
  Ints order = iota(0, x.rank());
  std::swap(order[normalise_axis(a, x.rank())], order[normalise_axis(b, x.rank())]);
  return permute(x, order);
}

Expr move_axis(Expr x, int64_t from, int64_t to) {
  Ints order = iota(0, x.rank());
  order.erase(order.begin() + normalise_axis(from, x.rank()));
  order.insert(order.begin() + normalise_axis(to, x.rank()), from);
  return permute(x, order);
}

Expr expand(Expr x, const Exprs& sizes) { return emit(op::Expand, {x.value(), pack(sizes)}); }

Expr expand_like(Expr x, Expr model) {
  if (broadcasts_into(model.value()->shape(), x.value()->shape())) return x.value();
  return emit(op::Expand, {x.value(), shape_of(model)});
}

Exprs broadcast_together(Exprs tensors) {
  if (tensors.empty()) fail("it has no tensors");
  for (const Expr other : Exprs(tensors)) tensors.front() = expand_like(tensors.front(), other);
  for (Expr& each : tensors) each = expand_like(each, tensors.front());
  return tensors;
}

Expr slice(Expr x, int64_t axis, Expr start, Expr end, Expr step) {
  axis = normalise_axis(axis, x.rank());
  if (!start) start = 0;
  if (!end) end = INT64_MAX;
  if (start.is(0) && step.is(1) && (end.known_integer() == INT64_MAX || end.symbolic() == x.dim(axis))) return x;
  const auto bound = [](Expr number) { return pack({number}).value(); };
  return folded(cleave::slice(x.plain(), axis, bound(start), bound(end), bound(step)));
}

Expr take(Expr x, int64_t axis, Expr index) {
  return folded(
      cleave::gather(x.plain(), axis, index.to(index.dtype() == DType::kI32 ? DType::kI32 : DType::kI64).value()));
}

Expr take_along(Expr x, int64_t axis, Expr index) {
  return emit(op::GatherElements, {x, index.to(DType::kI64)}, {{attr::kAxis, axis}});
}

Expr wrapped(Expr index, Expr size) {
  if (index.is_number() && index.symbolic().lower_bound() >= 0) return index;
  if (index.is_number() && index.symbolic().upper_bound() < 0) return index + size;
  return where(index < 0, index + size, index);
}

Exprs split(Expr x, int64_t axis, const Exprs& sizes) {
  if (sizes.size() <= 1) return Exprs(sizes.size(), x);
  Exprs pieces;
  for (Value* piece : cleave::split(x.plain(), axis, {pack(sizes).value()})) pieces.push_back(folded(piece));
  return pieces;
}

Expr concat(const Exprs& parts, int64_t axis) {
  if (parts.size() == 1) return parts.front();
  cleave::Exprs tensors;
  for (const Expr part : promoted(parts)) tensors.push_back(part.plain());
  return folded(cleave::concat(tensors, axis));
}

Expr stack(const Exprs& parts, int64_t axis) {
  Exprs raised;
  for (const Expr part : parts) raised.push_back(unsqueeze(part, axis));
  return concat(raised, axis);
}

Expr pad(Expr x, const Exprs& before, const Exprs& after, Expr fill) {
  if (std::ssize(before) > x.rank()) fail("it pads {} axes of {}", before.size(), x.value()->type());
  if (std::ranges::all_of(before + after, [](Expr amount) { return amount.is(0); })) return x;
  const Exprs untouched(x.rank() - before.size(), 0);
  const DType working = working_type(op::Pad, x.dtype());
  Value* amounts = pack(untouched + before + untouched + after).value();
  Value* element = fill.is(0) ? nullptr : fill.to(x.dtype()).to(working).value();
  return folded(cleave::pad(x.to(working).plain(), {amounts}, element)).to(x.dtype());
}

// ScatterND would do for some callers, but ONNX Runtime shares its updates among threads, and loses repeated indices.
Expr scatter_along(Expr x, int64_t axis, Expr index, Expr source, std::string_view reduction) {
  Attributes attributes{{attr::kAxis, axis}};
  if (!reduction.empty()) attributes.set({attr::kReduction, std::string(reduction)});
  return emit(op::ScatterElements, {x, index.to(DType::kI64), source.to(x.dtype())}, attributes);
}

Expr scatter_slices(Expr x, int64_t axis, Expr index, Expr source, std::string_view reduction) {
  return scatter_along(x, axis, expand_like(along(index, axis, x.rank()), source), source, reduction);
}

Expr full(const Exprs& sizes, Expr fill, DType type) {
  const Expr element = fill.to(type);
  if (sizes.empty()) return element;
  const Tensor* fixed = element.value()->constant();
  if (fixed == nullptr || type == DType::kBF16) return expand(element, sizes);
  return emit(op::ConstantOfShape, {pack(sizes)}, {{attr::kValue, fixed->reshaped({1})}});
}

Expr full_like(Expr x, Expr fill) { return full(x.sizes(), fill, x.dtype()); }

Expr arange(Expr count) { return folded(cleave::arange(Recording::builder(), count.to(DType::kI64).value())); }

Expr positions_like(Expr x) { return reshape_like(arange(x.count()), x); }

Expr reduce(const OpDef& op, Expr x, const Ints& axes, bool keep) {
  return axes.empty() ? x : emit(op, {x, pack(literals(normalise_axes(axes, x.rank())))}, {{attr::kKeepdims, keep}});
}

Expr sum(Expr x, const Ints& axes, bool keep) { return reduce(op::ReduceSum, x, axes, keep); }
Expr mean(Expr x, const Ints& axes, bool keep) { return reduce(op::ReduceMean, x, axes, keep); }
Expr cumsum(Expr x, int64_t axis) { return emit(op::CumSum, {x, Expr(normalise_axis(axis, x.rank())).value()}); }
Expr matmul(Expr a, Expr b) { return emit(op::MatMul, promoted({a, b})); }

Expr mix_axis(Expr x, int64_t axis, Expr matrix) {
  matrix = matrix.to(x.dtype());
  if (normalise_axis(axis, x.rank()) == x.rank() - 2) return matmul(transpose(matrix, 0, 1), x);
  return move_axis(matmul(move_axis(x, axis, -1), matrix), -1, axis);
}

Exprs batched(Expr x, int64_t spatial_rank, const std::function<Exprs(Expr)>& operation) {
  if (x.rank() == spatial_rank + 2) return operation(x);
  if (x.rank() != spatial_rank + 1) fail("{} does not have {} spatial axes", x.value()->type(), spatial_rank);
  Exprs results = operation(unsqueeze(x, 0));
  for (Expr& result : results) result = squeeze(result, {0});
  return results;
}

}  // namespace cleave::aten
