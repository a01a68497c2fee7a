// A Builder with the shorthand that translating one source node needs.
#pragma once

#include <concepts>

#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

// A value, or a number that takes the type of the values beside it.
struct Term {
  // NOLINTBEGIN(google-explicit-constructor): operands convert, which is what keeps formulas readable.
  Term(Value* given) : value(given) {}
  template <class Number>
    requires std::integral<Number> || std::floating_point<Number>
  Term(Number given) : number(static_cast<double>(given)), integer(std::integral<Number> ? given : 0) {}
  // NOLINTEND(google-explicit-constructor)

  Value* value = nullptr;
  double number = 0;
  int64_t integer = 0;
};
using Terms = std::vector<Term>;

// Appends to a graph, or inserts before a node. Every node that it adds remembers `origin`, and takes its name.
class Emitter : public Builder {
 public:
  Emitter(Graph& graph, std::shared_ptr<const Origin> origin) : Emitter(graph.return_node(), std::move(origin)) {}
  Emitter(Node& before, std::shared_ptr<const Origin> origin)
      : Builder(before.graph()), before_(before), origin_(std::move(origin)) {}

  const std::shared_ptr<const Origin>& origin() const { return origin_; }

  // An operator of two operands, at least one of them a value.
  Value* apply(const OpDef& op, Term a, Term b);
  Value* plus(Term a, Term b) { return apply(op::Add, a, b); }
  Value* minus(Term a, Term b) { return apply(op::Sub, a, b); }
  Value* times(Term a, Term b) { return apply(op::Mul, a, b); }
  Value* over(Term a, Term b) { return apply(op::Div, a, b); }
  Value* where(Value* condition, Term yes, Term no);
  Value* clip(Value* x, Term low, Term high);
  Value* cast(Value* x, DType dtype);
  Value* as_i64(Value* x) { return cast(x, DType::kI64); }

  // Sizes are int64 vectors. These two give constants where they can.
  Value* size(Value* x, int64_t axis);
  Value* sizes(Value* x, int64_t begin = 0, int64_t end = INT64_MAX);
  // Integers, and integer scalars and vectors, joined into one int64 vector.
  Value* list(const Terms& parts);
  Value* as_scalar(Value* x) { return x->has_rank(0) ? x : reshape(x, {}); }

  // In `shape`, -1 is inferred and 0 is a size.
  Value* reshape(Value* x, const Terms& shape);
  Value* transpose(Value* x, const Ints& perm);
  // Swaps the last two axes.
  Value* transpose_matrices(Value* x);
  // Each leaves x as it is if there are no axes.
  Value* squeeze(Value* x, const Ints& axes);
  Value* unsqueeze(Value* x, const Ints& axes);
  Value* reduce(const OpDef& op, Value* x, const Ints& axes, bool keeps_axes);
  Value* reverse(Value* x, const Ints& axes);

  Value* slice(Value* x, int64_t axis, Term begin, Term end);
  Value* gather(Value* x, int64_t axis, Value* indices) { return add(op::Gather, {x, indices}, {{attr::kAxis, axis}}); }
  // The element at one index, without the axis.
  Value* take(Value* x, int64_t axis, int64_t index) { return gather(x, axis, scalar(DType::kI64, index)); }
  Value* concat(const Values& parts, int64_t axis) { return add(op::Concat, parts, {{attr::kAxis, axis}}); }
  Value* stack(Values parts, int64_t axis);
  Values split_evenly(Value* x, int64_t axis, size_t count);
  // Extends one axis at its end to `length`, which it must not pass already.
  Value* pad_to(Value* x, int64_t axis, Term length, double fill);

  Value* filled(DType dtype, const Terms& shape, double element);
  // 0, 1, ..., count - 1
  Value* range(Term count, DType dtype = DType::kI64);
  // A vector, shaped to broadcast along axis 1 of a tensor of this rank.
  Value* along_channels(Value* vector, int64_t rank) { return unsqueeze(vector, iota(1, rank - 1)); }
  // `on` where the new axis' position equals the index, and `off` elsewhere.
  Value* one_hot(Value* indices, Term depth, int64_t axis, Value* on, Value* off);

 private:
  Node& place(std::unique_ptr<Node> node) override;
  Value* typed_like(Term term, Term other);

  Node& before_;
  std::shared_ptr<const Origin> origin_;
};

}  // namespace cleave
