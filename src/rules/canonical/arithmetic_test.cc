#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(RemoveNeutralOperand, NeverChangesAShapeOrAValue) {
  const RuleCase c{"move-constant-right, remove-neutral-operand", "g (f32[N,3] x) => (y) { y = Mul(x, 1.0) }"};
  c.becomes("y = x");
  c.with("x, 1.0", "f32[3]{1}, x").becomes("y = x");
  c.with("f32[N", "i32[N").with("1.0", "1").becomes("y = x");
  c.with("Mul(x, 1.0)", "Sub(x, 0.0)").becomes("y = x");
  c.with("Mul(x, 1.0)", "Sub(0.0, x)").does_not_match();
  c.with("1.0", "1.000005").does_not_match();
  c.with("1.0", "f32[2,3]{1}").declines("may widen");
  c.with("1.0", "f32[1,1,1]{1}").declines("may widen");
}

TEST(RemoveNeutralOperand, KeepsAnAdditionThatDecidesTheSignOfInfinity) {
  const RuleCase c{"remove-neutral-operand", "g (f32[4] x) => (y) { a = Add(x, 0.0)  n = Neg(a)  y = Div(1.0, n) }"};
  c.declines("turns -0 into 0");
  c.with("Add", "Sub").becomes("n = Neg(x)  y = Div(1.0, n)");
  c.with("Neg", "Exp").becomes("n = Exp(x)  y = Div(1.0, n)");
}

TEST(UseScalarConstant, OnlyWhereTheConstantDoesNotWiden) {
  const RuleCase c{"use-scalar-constant", "g (f32[N,2] x) => (y) { y = Div(x, f32[1,2]{3}) }"};
  c.becomes("y = Div(x, 3.0)");
  c.with("[N,2]", "[N,1]").does_not_match();
  c.with("[N,2]", "[2]").does_not_match();
  c.with("{3}", "{0.0,-0.0}").does_not_match();
}

TEST(RemoveRepeatedOperator, UndoesOrRepeats) {
  const RuleCase c{"remove-repeated-operator", "g (f32[N] x) => (y) { a = Neg(x)  y = Neg(a) }"};
  c.becomes("y = x");
  c.with("Neg", "Relu").becomes("y = Relu(x)");
  c.with("Neg", "Tanh").does_not_match();
}

TEST(SpellOutPower, TakesSquaresAndGuardedRoots) {
  const RuleCase c{"spell-out-power", "g (f32[N] x) => (y) { y = Pow(x, 2.0) }"};
  c.becomes("y = Mul(x, x)");
  c.with("2.0", "f32[1,1]{2}").does_not_match();
  c.with("2.0", "0.5").does_not_match();
  c.with("y = Pow(x, 2.0)", "a = Abs(x)  s = Add(a, 0.25)  y = Pow(s, 0.5)")
      .becomes("a = Abs(x)  s = Add(a, 0.25)  y = Sqrt(s)");
}

TEST(DivideDirectly, OnlyWhenTheReciprocalGoes) {
  const RuleCase c{"divide-directly", "g (f32[N,4] x, f32[N,1] d) => (y) { r = Reciprocal(d)  y = Mul(r, x) }"};
  c.becomes("y = Div(x, d)");
  c.with("Reciprocal(d)", "Div(1.0, d)").becomes("y = Div(x, d)");
  c.with("Reciprocal(d)", "Div(1, d)").with("f32", "i32").does_not_match();
  c.with("=> (y)", "=> (y, r)").declines("used outside");
}

TEST(AbsorbNegation, RespectsTheOrderOfSub) {
  const RuleCase c{"absorb-negation", "g (f32[4] x, f32[4] z) => (y) { n = Neg(z)  y = Add(n, x) }"};
  c.becomes("y = Sub(x, z)");
  c.with("Add(n, x)", "Sub(x, n)").becomes("y = Add(x, z)");
  c.with("Add", "Sub").does_not_match();
}

TEST(UseAddForSum, TakesTwoOperands) {
  const RuleCase c{"use-add-for-sum", "g (f32[4] x, f32[4] z) => (y) { y = Sum(x, z) }"};
  c.becomes("y = Add(x, z)");
  c.with("(x, z)", "(x, z, z)").does_not_match();
}

TEST(MergeReductions, CountsTheAxesThatRemain) {
  const RuleCase c{"merge-reductions", R"(
    g (f32[N,3,3,3] x) => (y) { a = ReduceMean<keepdims=1>(x, [1])  y = ReduceMean<keepdims=1>(a, [2]) })"};
  c.becomes("y = ReduceMean(x, [1,2])");
  c.with("keepdims=1", "keepdims=0").becomes("y = ReduceMean<keepdims=0>(x, [1,3])");
  c.with("1>(x", "0>(x").declines("only one");
  c.with("f32", "i32").declines("rounded");
  c.with("=> (y)", "=> (y, a)").declines("used outside");
}

TEST(SimplifyWhere, KeepsTheShape) {
  const RuleCase c{"simplify-where", "g (bool[4] c, f32[4] x, f32[4] z) => (y) { y = Where(bool{0}, x, z) }"};
  c.becomes("y = z");
  c.with("f32[4] z", "f32[1] z").declines("may widen");
  c.with("y = Where(bool{0}", "n = Not(c)  y = Where(n").becomes("y = Where(c, z, x)");
}

}  // namespace
}  // namespace cleave::testing
