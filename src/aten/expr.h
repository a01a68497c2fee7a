// Tensors and Python numbers with PyTorch's arithmetic: type promotion and None, on top of the formulas of ops/expr.
// Each operation adds nodes to the graph being recorded.
#pragma once

#include <concepts>
#include <optional>
#include <string_view>
#include <vector>

#include "ops/expr/expr.h"

namespace cleave::aten {

// While one exists, this thread's operations go to its builder. They nest.
class Recording {
 public:
  explicit Recording(Builder& builder);
  Recording(const Recording&) = delete;
  Recording& operator=(const Recording&) = delete;
  ~Recording();

  static Builder& builder();

 private:
  Builder* outer_;
};

class Expr;
using Exprs = std::vector<Expr>;

// A tensor, a Python number or None. A number is a literal, or is computed when the model runs, as sizes are. Either
// way it yields to a tensor's element type.
class Expr {
 public:
  Expr() = default;
  // NOLINTBEGIN(google-explicit-constructor): lowerings read as formulas.
  Expr(Value* tensor) : value_(tensor) {}
  Expr(cleave::Expr tensor) : value_(tensor) {}
  Expr(double literal) : real_(literal), literal_type_(DType::kF64), is_number_(true) {}
  template <std::integral T>
  Expr(T literal)
      : real_(static_cast<double>(literal)),
        integer_(static_cast<int64_t>(literal)),
        literal_type_(std::same_as<T, bool> ? DType::kBool : DType::kI64),
        is_number_(true) {}
  // NOLINTEND(google-explicit-constructor)

  // The one element of a tensor, as a Python number.
  static Expr item(Expr tensor);

  // False for None.
  explicit operator bool() const { return value_ != nullptr || is_number_; }
  bool is_number() const { return is_number_; }
  bool is_literal() const { return is_number_ && value_ == nullptr; }
  // For a literal, or a constant with one element.
  std::optional<double> known() const;
  std::optional<int64_t> known_integer() const;
  bool is(double number) const { return known() == number; }
  // An integer as an expression of sizes, or a fresh unknown.
  Dim symbolic() const;

  // A literal becomes a constant. Throws Error for None.
  Value* value() const;
  DType dtype() const;
  int64_t rank() const { return is_number_ ? 0 : value()->rank(); }
  Dim dim(int64_t axis) const { return value()->dim(axis); }
  // Throws Error if it varies.
  int64_t fixed_size(int64_t axis) const;

  // Numbers, which are literals where the shape is fixed.
  Expr size(int64_t axis) const;
  Exprs sizes() const { return sizes(0, rank()); }
  Exprs sizes(int64_t begin, int64_t end) const;
  Expr count() const;

  // Always a tensor.
  Expr to(DType type) const;
  // For the functions of ops/expr, which promote nothing. Throws Error for None.
  cleave::Expr plain() const;

 private:
  Value* value_ = nullptr;
  double real_ = 0;
  int64_t integer_ = 0;
  DType literal_type_ = DType::kUnknown;
  bool is_number_ = false;
};

// Adds a standard operator. Numbers take the type of the first tensor, and None omits an input. Element types that
// runtimes seldom compute in (bfloat16, bool and small integers) are widened around it.
Exprs emit_all(const OpDef& op, const Exprs& inputs, const Attributes& attributes, size_t output_count);
Expr emit(const OpDef& op, const Exprs& inputs, const Attributes& attributes = {});
Expr emit(std::string_view op, const Exprs& inputs, const Attributes& attributes = {});
// The type in which runtimes can apply `op` to elements of `type`.
DType working_type(const OpDef& op, DType type, const Attributes& attributes = {});
// A constant in place of an integer tensor whose elements are all known, so that later lowerings can read them.
Expr folded(Value* value);
Expr constant(const Tensor& tensor);
// Integers as a rank-1 tensor of int64.
Expr pack(const Exprs& numbers);
Exprs literals(const Ints& integers);

// torch.result_type
DType result_type(const Exprs& operands);
Exprs promoted(Exprs operands);
// Integers and booleans become float32.
Expr floating(Expr x);

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
// True division.
Expr operator/(Expr a, Expr b);
Expr operator-(Expr x);
Expr floor_divide(Expr a, Expr b);
// With the divisor's sign.
Expr remainder(Expr a, Expr b);
Expr power(Expr base, Expr exponent);
Expr minimum(Expr a, Expr b);
Expr maximum(Expr a, Expr b);
// Either bound may be None.
Expr clamp(Expr x, Expr low, Expr high);

Expr equal(Expr a, Expr b);
Expr operator<(Expr a, Expr b);
Expr operator<=(Expr a, Expr b);
Expr operator>(Expr a, Expr b);
Expr operator>=(Expr a, Expr b);
// Logical for booleans, bitwise for integers.
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator^(Expr a, Expr b);
Expr operator~(Expr x);
Expr where(Expr condition, Expr yes, Expr no);

Expr abs(Expr x);
Expr floor(Expr x);
Expr ceil(Expr x);
Expr trunc(Expr x);
Expr sqrt(Expr x);
Expr exp(Expr x);
Expr log(Expr x);
Expr log1p(Expr x);
Expr is_nan(Expr x);
Expr is_inf(Expr x);

}  // namespace cleave::aten
