#include "formats/common/emitter.h"

#include <algorithm>

#include "base/limits.h"

namespace cleave {

Node& Emitter::place(std::unique_ptr<Node> node) {
  if (node->origins().empty()) Graph::set_origins(*node, {origin_});
  for (Value* output : node->outputs()) output->set_label(format("{}/{}", origin_->name, node->op().name));
  return graph().insert(std::move(node), before_);
}

Value* Emitter::typed_like(Term term, Term other) {
  if (term.value != nullptr) return term.value;
  if (!is_numeric(other.value->dtype()))
    fail("it computes with {}, which is not a type of number", other.value->type());
  return scalar(other.value->dtype(), term.number);
}

Value* Emitter::apply(const OpDef& op, Term a, Term b) { return add(op, {typed_like(a, b), typed_like(b, a)}); }

Value* Emitter::where(Value* condition, Term yes, Term no) {
  Value* first = typed_like(yes, no);
  Value* second = typed_like(no, yes);
  if (first->dtype() != DType::kBool) return add(op::Where, {condition, first, second});
  // Runtimes have no Where for booleans.
  return apply(op::Or, apply(op::And, condition, first), apply(op::And, add(op::Not, {condition}), second));
}

Value* Emitter::clip(Value* x, Term low, Term high) {
  return add(op::Clip, {x, typed_like(low, x), typed_like(high, x)});
}

Value* Emitter::cast(Value* x, DType dtype) {
  if (x->dtype() == dtype) return x;
  const Tensor* known = x->constant();
  if (known != nullptr && known->is_small() && is_integer(x->dtype()) && dtype == DType::kI64) {
    return constant(Tensor::of_ints(dtype, known->shape(), known->to_ints()));
  }
  return add(op::Cast, {x}, {{attr::kTo, dtype}});
}

Value* Emitter::size(Value* x, int64_t axis) {
  // Shape would clamp an axis that is out of range, and give no size at all.
  normalise_axis(axis, x->has_shape() ? x->rank() : kMostAxes);
  return sizes(x, axis, axis == -1 ? INT64_MAX : axis + 1);
}

Value* Emitter::sizes(Value* x, int64_t begin, int64_t end) {
  Attributes window{{attr::kStart, begin}};
  if (end != INT64_MAX) window.set({attr::kEnd, end});
  Value* result = add(op::Shape, {x}, window);
  const auto known = known_ints(result);
  return known ? ints(*known) : result;
}

Value* Emitter::list(const Terms& parts) {
  Values vectors;
  Ints known;
  bool is_known = true;
  for (const Term& part : parts) {
    const auto elements = part.value != nullptr ? known_ints(part.value) : Ints{part.integer};
    is_known &= elements.has_value();
    if (elements) {
      known.insert(known.end(), elements->begin(), elements->end());
      if (!elements->empty()) vectors.push_back(ints(*elements));
    } else {
      Value* wide = as_i64(part.value);
      vectors.push_back(wide->has_rank(1) ? wide : add(op::Reshape, {wide, ints({-1})}));
    }
  }
  if (is_known) return ints(known);
  return vectors.size() == 1 ? vectors.front() : concat(vectors, 0);
}

Value* Emitter::reshape(Value* x, const Terms& shape) {
  Value* target = list(shape);
  const auto known = known_ints(target);
  return add(op::Reshape, {x, target}, {{attr::kAllowzero, !known || contains(*known, 0)}});
}

Value* Emitter::transpose(Value* x, const Ints& perm) {
  return is_permutation(perm) && std::ranges::is_sorted(perm) ? x : add(op::Transpose, {x}, {{attr::kPerm, perm}});
}

Value* Emitter::transpose_matrices(Value* x) {
  if (x->rank() < 2) fail("{} is not a matrix", x->type());
  Ints perm = iota(0, x->rank());
  std::swap(perm[perm.size() - 2], perm.back());
  return transpose(x, perm);
}

Value* Emitter::squeeze(Value* x, const Ints& axes) { return axes.empty() ? x : add(op::Squeeze, {x, ints(axes)}); }

Value* Emitter::unsqueeze(Value* x, const Ints& axes) { return axes.empty() ? x : add(op::Unsqueeze, {x, ints(axes)}); }

Value* Emitter::reduce(const OpDef& op, Value* x, const Ints& axes, bool keeps_axes) {
  if (axes.empty()) return x;
  return add(op, {x, ints(x->has_shape() ? normalise_axes(axes, x->rank()) : axes)}, {{attr::kKeepdims, keeps_axes}});
}

Value* Emitter::reverse(Value* x, const Ints& axes) {
  if (axes.empty()) return x;
  Value* backwards = ints(Ints(axes.size(), -1));
  return add(op::Slice, {x, backwards, ints(Ints(axes.size(), INT64_MIN)), ints(axes), backwards});
}

Value* Emitter::slice(Value* x, int64_t axis, Term begin, Term end) {
  return add(op::Slice, {x, list({begin}), list({end}), ints({axis})});
}

Value* Emitter::stack(Values parts, int64_t axis) {
  for (Value*& part : parts) part = unsqueeze(part, {axis});
  return concat(parts, axis);
}

Values Emitter::split_evenly(Value* x, int64_t axis, size_t count) {
  constexpr size_t kMostPieces = 1 << 16;
  if (count == 0 || count > kMostPieces) fail("it cannot make {} pieces", static_cast<int64_t>(count));
  if (count == 1) return {x};
  const auto length = x->has_shape() ? x->dim(axis).constant() : std::nullopt;
  if (length && *length % count != 0) fail("axis {} of {} does not divide into {} pieces", axis, x->type(), count);
  return add_node({op::Split, {x}, {{attr::kAxis, axis}}, count}).outputs();
}

Value* Emitter::pad_to(Value* x, int64_t axis, Term length, double fill) {
  Terms amounts(2 * x->rank(), 0);
  amounts[x->rank() + normalise_axis(axis, x->rank())] = minus(list({length}), size(x, axis));
  return add(op::Pad, {x, list(amounts), scalar(x->dtype(), fill)});
}

Value* Emitter::filled(DType dtype, const Terms& shape, double element) {
  if (!is_numeric(dtype)) fail("it makes a tensor of {}, which is not a type of number", dtype);
  return add(op::ConstantOfShape, {list(shape)}, {{attr::kValue, Tensor::filled(dtype, {1}, element)}});
}

Value* Emitter::range(Term count, DType dtype) {
  return cast(add(op::Range, {scalar(DType::kI64, 0), as_scalar(list({count})), scalar(DType::kI64, 1)}), dtype);
}

Value* Emitter::one_hot(Value* indices, Term depth, int64_t axis, Value* on, Value* off) {
  const int64_t axes_after = axis < 0 ? -1 - axis : indices->rank() - normalise_axis(axis, indices->rank() + 1);
  Value* spread = unsqueeze(as_i64(indices), {axis});
  return where(apply(op::Equal, spread, unsqueeze(range(depth), iota(1, axes_after + 1))), on, off);
}

}  // namespace cleave
