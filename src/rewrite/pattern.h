// Patterns shaped like the maths: m::Mul(x, m::Sigmoid(x)).
//
// Commutative operators match either way round. A capture that appears twice must bind the same value. An operator
// pattern matches its node's first output and leading inputs; further inputs and all attributes are the rule's to
// check.
#pragma once

#include <functional>
#include <vector>

#include "ops/ops.h"

namespace cleave::m {

// Captures any value.
class Any {
 public:
  operator Value*() const { return value_; }  // NOLINT(google-explicit-constructor): it stands for the value.
  Value* operator->() const { return value_; }

 private:
  friend class Matcher;
  Value* value_ = nullptr;
};

// Captures a constant.
class Constant : public Any {
 public:
  const Tensor& tensor() const { return *(*this)->constant(); }
};

// Captures a numeric constant of one element that does not raise the rank of the node that reads it.
class Scalar : public Any {
 public:
  double value() const { return (*this)->constant()->to_doubles().front(); }
};

// Such a constant, within one rounding step of its type from an irrational or rounded number.
struct Near {
  double value;
};

class Pattern {
 public:
  // NOLINTBEGIN(google-explicit-constructor): operands convert, which is what keeps patterns short.
  Pattern(Any& capture) : kind_(Kind::kAny), capture_(&capture) {}
  Pattern(Constant& capture) : kind_(Kind::kConstant), capture_(&capture) {}
  Pattern(Scalar& capture) : kind_(Kind::kScalar), capture_(&capture) {}
  // A Scalar of exactly this value.
  Pattern(double number) : kind_(Kind::kNumber), number_(number) {}
  Pattern(Near near) : kind_(Kind::kNear), number_(near.value) {}
  // NOLINTEND(google-explicit-constructor)
  Pattern(const OpDef& op, std::initializer_list<Pattern> operands, Any* capture);
  Pattern(const Pattern&);
  Pattern& operator=(const Pattern&);
  ~Pattern();

 private:
  friend class Matcher;
  enum class Kind : uint8_t { kAny, kConstant, kScalar, kNumber, kNear, kOp };

  Kind kind_;
  Any* capture_ = nullptr;
  double number_ = 0;
  const OpDef* op_ = nullptr;
  std::vector<Pattern> operands_;
};

// Captures a node: `m::Op mean{op::ReduceMean};`, then `mean(x)` in the pattern and `mean->attributes()` after it.
class Op {
 public:
  explicit Op(const OpDef& op) : op_(&op) {}
  template <class... Operands>
  Pattern operator()(Operands&&... operands) {
    return {*op_, {Pattern(std::forward<Operands>(operands))...}, &result_};
  }
  const Node& operator*() const { return *result_->producer(); }
  const Node* operator->() const { return result_->producer(); }

 private:
  const OpDef* op_;
  Any result_;
};

struct Head {
  const OpDef* op;
  template <class... Operands>
  Pattern operator()(Operands&&... operands) const {
    return {*op, {Pattern(std::forward<Operands>(operands))...}, nullptr};
  }
};

#define CLEAVE_HEAD(Name) inline constexpr Head Name{&op::Name};  // NOLINT(bugprone-macro-parentheses)
CLEAVE_OPERATORS(CLEAVE_HEAD)
#undef CLEAVE_HEAD

// Binds the captures and appends the matched nodes. On failure it leaves both as they were.
bool match(Value& value, const Pattern& pattern, std::vector<const Node*>& nodes);

}  // namespace cleave::m
