#include "ops/expr/expr.h"

#include <algorithm>

#include "base/error.h"
#include "base/limits.h"

namespace cleave {
namespace {

DType first_dtype(const ExprLikes& operands) {
  const auto tensor = std::ranges::find_if(operands, &ExprLike::value);
  return tensor != operands.end() ? tensor->value()->dtype() : DType::kUnknown;
}

}  // namespace

Builder& Expr::builder() const {
  if (builder_ == nullptr) bug("an operation is applied to a null Expr");
  return *builder_;
}

Expr Expr::to(DType dtype) const {
  if (value_->dtype() == dtype) return *this;
  const Tensor* known = value_->constant();
  if (known != nullptr && known->is_small() && is_integer(known->dtype()) && dtype == DType::kI64) {
    return {builder(), builder().constant(Tensor::of_ints(dtype, known->shape(), known->to_ints()))};
  }
  return emit(builder(), op::Cast, {value_}, {{attr::kTo, dtype}});
}

Expr Expr::size(int64_t axis) const {
  // Shape would clamp an axis that is out of range, and give no size at all.
  normalise_axis(axis, value_->has_shape() ? value_->rank() : kMostAxes);
  return sizes(axis, axis == -1 ? INT64_MAX : axis + 1);
}

Expr Expr::sizes(int64_t begin, int64_t end) const {
  Attributes window{{attr::kStart, begin}};
  if (end != INT64_MAX) window.set({attr::kEnd, end});
  return pack(builder(), {emit(builder(), op::Shape, {value_}, window)});
}

std::optional<Ints> ExprLike::integers() const {
  if (kind_ == kValue) return known_ints(value_);
  return kind_ == kReal ? std::nullopt : std::optional(integers_);
}

Expr ExprLike::in(Builder& builder, DType dtype) const {
  if (kind_ == kValue) return {builder, value_};
  if (kind_ == kList) return {builder, builder.ints(integers_)};
  if (!is_numeric(dtype)) throw_decline("it computes with {}, which is not a type of number", dtype);
  const bool is_exact = kind_ == kInteger && is_integer(dtype);
  return {builder, builder.constant(is_exact ? Tensor::of_ints(dtype, {}, integers_) : Tensor::scalar(dtype, real_))};
}

Exprs exprs_of(Builder& builder, const Values& values) {
  Exprs exprs;
  for (Value* value : values) exprs.emplace_back(builder, value);
  return exprs;
}

Expr constant(Builder& builder, const Tensor& tensor) { return {builder, builder.constant(tensor)}; }

Expr scalar(Builder& builder, DType dtype, double value) { return {builder, builder.scalar(dtype, value)}; }

Exprs emit_all(Builder& builder, const OpDef& op, const ExprLikes& inputs, const Attributes& attributes,
               size_t output_count) {
  const DType dtype = first_dtype(inputs);
  Values values;
  for (const ExprLike& input : inputs) values.push_back(input.in(builder, dtype));
  return exprs_of(builder, builder.add_node({op, std::move(values), attributes, output_count}).outputs());
}

Expr emit(Builder& builder, const OpDef& op, const ExprLikes& inputs, const Attributes& attributes) {
  return emit_all(builder, op, inputs, attributes, 1).front();
}

Builder& builder_of(const ExprLikes& operands) {
  Builder* common = nullptr;
  for (const ExprLike& operand : operands) {
    if (operand.builder() == nullptr) continue;
    if (common != nullptr && common != operand.builder()) bug("the operands of a formula have different builders");
    common = operand.builder();
  }
  if (common == nullptr) bug("no operand of a formula has a builder");
  return *common;
}

Expr operator-(Expr x) { return apply(op::Neg, x); }
Expr operator~(Expr x) { return apply(op::Not, x); }
Expr abs(Expr x) { return apply(op::Abs, x); }
Expr ceil(Expr x) { return apply(op::Ceil, x); }
Expr exp(Expr x) { return apply(op::Exp, x); }
Expr floor(Expr x) { return apply(op::Floor, x); }
Expr log(Expr x) { return apply(op::Log, x); }
Expr sigmoid(Expr x) { return apply(op::Sigmoid, x); }
Expr sqrt(Expr x) { return apply(op::Sqrt, x); }
Expr tanh(Expr x) { return apply(op::Tanh, x); }

Expr clip(Expr x, const ExprLike& low, const ExprLike& high) { return apply(op::Clip, x, low, high); }

Expr where(Expr condition, const ExprLike& yes, const ExprLike& no) {
  Builder& builder = builder_of({condition, yes, no});
  const DType dtype = first_dtype({yes, no});
  const Expr first = yes.in(builder, dtype);
  const Expr second = no.in(builder, dtype);
  // Runtimes have no Where for booleans.
  if (dtype == DType::kBool) return (condition & first) | (~condition & second);
  return apply(op::Where, condition, first, second);
}

Expr matmul(Expr a, const ExprLike& b) { return apply(op::MatMul, a, b); }

Expr pack(Builder& builder, const ExprLikes& parts) {
  ExprLikes vectors;
  Ints run;
  for (const ExprLike& part : parts) {
    if (const auto known = part.integers()) {
      run.insert(run.end(), known->begin(), known->end());
      continue;
    }
    if (part.value() == nullptr) bug("only integers can be packed");
    if (!run.empty()) vectors.emplace_back(std::exchange(run, {}));
    const Expr wide = Expr(builder, part.value()).to(DType::kI64);
    if (wide->has_rank(0)) {
      vectors.emplace_back(apply(op::Unsqueeze, wide, Ints{0}));
    } else {
      vectors.emplace_back(wide->has_rank(1) ? wide : apply(op::Reshape, wide, Ints{-1}));
    }
  }
  if (!run.empty() || vectors.empty()) vectors.emplace_back(run);
  if (vectors.size() == 1) return vectors.front().in(builder, DType::kI64);
  return emit(builder, op::Concat, vectors, {{attr::kAxis, 0}});
}

}  // namespace cleave
