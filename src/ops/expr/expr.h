// Formulas that add nodes to a graph. Readers, rules and decompositions all build with these:
//
//   const Expr x(builder, node.input(0));
//   return {x / sqrt(reduce(op::ReduceMean, x * x, {-1}, true) + epsilon)};
//
// The arithmetic is ONNX's: operands have one element type, and integer division rounds towards zero. Nothing is
// promoted, but a number takes the type of the tensor beside it.
#pragma once

#include <concepts>

#include "ir/builder.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave {

template <class T>
concept Number = std::integral<T> || std::floating_point<T>;

// A value, and the builder to which operations on it add their nodes. It may be null, as an omitted input is.
class Expr {
 public:
  Expr(Builder& builder, Value* value) : builder_(&builder), value_(value) {}
  // NOLINTBEGIN(google-explicit-constructor): it stands for the value.
  Expr(std::nullptr_t = nullptr) {}
  operator Value*() const { return value_; }
  // NOLINTEND(google-explicit-constructor)

  Value* operator->() const { return value_; }
  Builder& builder() const;

  // Itself if it has that type already.
  Expr to(DType dtype) const;

  // Sizes are int64 vectors. They are constants where the shape is fixed, so a function body that is to serve other
  // shapes too must apply op::Shape itself.
  Expr size(int64_t axis) const;
  Expr sizes(int64_t begin = 0, int64_t end = INT64_MAX) const;

  // This would compare the pointer with null. Use `equal`.
  friend bool operator==(Expr, Number auto) = delete;

 private:
  friend class ExprLike;

  Builder* builder_ = nullptr;
  Value* value_ = nullptr;
};
using Exprs = std::vector<Expr>;

// What may be given as an operand: an Expr, a value, a number, a list of integers, or null to omit an input.
class ExprLike {
 public:
  // NOLINTBEGIN(google-explicit-constructor): operands convert, which is what keeps formulas readable.
  ExprLike(Expr expr) : builder_(expr.builder_), value_(expr.value_) {}
  ExprLike(Value* value) : value_(value) {}
  ExprLike(Ints integers) : kind_(kList), integers_(std::move(integers)) {}
  ExprLike(std::integral auto number)
      : kind_(kInteger), real_(static_cast<double>(number)), integers_{static_cast<int64_t>(number)} {}
  ExprLike(std::floating_point auto number) : kind_(kReal), real_(number) {}
  // NOLINTEND(google-explicit-constructor)

  // Null unless it is an Expr.
  Builder* builder() const { return builder_; }
  // Null unless it is an Expr or a value.
  Value* value() const { return value_; }
  // The elements, if it is made of integers that are all known.
  std::optional<Ints> integers() const;
  // A number becomes a scalar of `dtype`, and a list an int64 vector.
  Expr in(Builder& builder, DType dtype) const;

 private:
  enum Kind : uint8_t { kValue, kInteger, kReal, kList };

  Kind kind_ = kValue;
  Builder* builder_ = nullptr;
  Value* value_ = nullptr;
  double real_ = 0;
  Ints integers_;
};

struct ExprLikes : std::vector<ExprLike> {
  using vector::vector;
  // NOLINTBEGIN(google-explicit-constructor)
  ExprLikes(const Exprs& exprs) : vector(exprs.begin(), exprs.end()) {}
  ExprLikes(const Values& values) : vector(values.begin(), values.end()) {}
  // NOLINTEND(google-explicit-constructor)
};

Exprs exprs_of(Builder& builder, const Values& values);
inline Values values_of(const Exprs& exprs) { return {exprs.begin(), exprs.end()}; }

Expr constant(Builder& builder, const Tensor& tensor);
Expr scalar(Builder& builder, DType dtype, double value);

// Adds one node. Numbers take the element type of the first value among the inputs.
Expr emit(Builder& builder, const OpDef& op, const ExprLikes& inputs, const Attributes& attributes = {});
Exprs emit_all(Builder& builder, const OpDef& op, const ExprLikes& inputs, const Attributes& attributes,
               size_t output_count);

// The builder of those that are Exprs. They must all have the same.
Builder& builder_of(const ExprLikes& operands);

// Operands of which at least one is an Expr, and so says where the node goes.
template <class... T>
concept BuildsNode = (std::convertible_to<T, ExprLike> && ...) && (std::same_as<T, Expr> || ...);

// `emit`, for an operator without attributes.
template <class... T>
  requires BuildsNode<T...>
Expr apply(const OpDef& op, const T&... operands) {
  const ExprLikes inputs{ExprLike(operands)...};
  return emit(builder_of(inputs), op, inputs);
}

// NOLINTBEGIN(bugprone-macro-parentheses)
#define CLEAVE_BINARY(name, Op)       \
  template <class A, class B>         \
    requires BuildsNode<A, B>         \
  Expr name(const A& a, const B& b) { \
    return apply(op::Op, a, b);       \
  }
CLEAVE_BINARY(operator+, Add)
CLEAVE_BINARY(operator-, Sub)
CLEAVE_BINARY(operator*, Mul)
CLEAVE_BINARY(operator/, Div)
CLEAVE_BINARY(operator<, Less)
CLEAVE_BINARY(operator<=, LessOrEqual)
CLEAVE_BINARY(operator>, Greater)
CLEAVE_BINARY(operator>=, GreaterOrEqual)
CLEAVE_BINARY(operator&, And)
CLEAVE_BINARY(operator|, Or)
CLEAVE_BINARY(operator^, Xor)
CLEAVE_BINARY(equal, Equal)
CLEAVE_BINARY(minimum, Min)
CLEAVE_BINARY(maximum, Max)
CLEAVE_BINARY(power, Pow)
#undef CLEAVE_BINARY
// NOLINTEND(bugprone-macro-parentheses)

Expr operator-(Expr x);
// Logical, as &, | and ^ are.
Expr operator~(Expr x);
Expr abs(Expr x);
Expr ceil(Expr x);
Expr exp(Expr x);
Expr floor(Expr x);
Expr log(Expr x);
Expr sigmoid(Expr x);
Expr sqrt(Expr x);
Expr tanh(Expr x);

Expr clip(Expr x, const ExprLike& low, const ExprLike& high);
// At least one of the choices must be a tensor.
Expr where(Expr condition, const ExprLike& yes, const ExprLike& no);
Expr matmul(Expr a, const ExprLike& b);

// Integers, and integer scalars and vectors, joined into one int64 vector. A constant if all are known.
Expr pack(Builder& builder, const ExprLikes& parts);

}  // namespace cleave
