#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(RemoveIdentity, RenamesWhatBranchesCapture) {
  const RuleCase c{"remove-identity", R"(
    g (bool c, f32[N] x) => (y) {
      t = Identity(x)
      y = If<then_branch=() => (a) { a = Neg(t) }, else_branch=() => (b) { i = Identity(t)  b = Abs(i) }>(c)
    })"};
  c.becomes("y = If<then_branch=() => (a) { a = Neg(x) }, else_branch=() => (b) { b = Abs(x) }>(c)");
}

TEST(RemoveDropout, OnlyOutsideTraining) {
  const RuleCase c{"remove-dropout", "g (f32[N,4] x) => (y) { d, mask = Dropout(x)  y = Neg(d) }"};
  c.becomes("y = Neg(x)");
  c.with("Dropout(x)", "Dropout(x, 0.5, bool{1})").declines("training");
  c.with("=> (y)", "=> (y, mask)").declines("mask is used");
}

TEST(RemoveIdentityTranspose, TellsSquareShapesFromUnitAxes) {
  const RuleCase c{"remove-identity-transpose", "g (f32[1,1,3] x) => (y) { y = Transpose<perm=[1,0,2]>(x) }"};
  c.becomes("y = x");
  c.with("[1,1,3]", "[3,3,3]").does_not_match();
  c.with("[1,1,3]", "[N,N,3]").does_not_match();
}

TEST(RemoveWholeSlice, KeepsReversalsAndSteps) {
  const RuleCase c{"remove-whole-slice",
                   "g (f32[N,3] x) => (y) { y = Slice(x, [0], [9223372036854775807], [0], [1]) }"};
  c.becomes("y = x");
  c.with("[0], [1])", "[0], [2])").does_not_match();
  c.with("9223372036854775807", "1000").does_not_match();
  c.with("[0], [9223372036854775807], [0], [1]", "[-1], [-9], [1], [-1]").declines("reverses");
}

TEST(RemoveWholeGather, NeedsTheIndicesInOrder) {
  const RuleCase c{"remove-whole-gather", "g (f32[N,3] x) => (y) { y = Gather<axis=1>(x, [0,1,2]) }"};
  c.becomes("y = x");
  c.with("[0,1,2]", "i64[3,1]{0,1,2}").becomes("y = Reshape(x, [0,3,1])");
  c.with("[0,1,2]", "[0,2,1]").does_not_match();
  c.with("[N,3]", "[N,4]").does_not_match();
}

TEST(RemoveEmptyPad, KeepsAShift) {
  const RuleCase c{"remove-empty-pad", "g (f32[4] x) => (y) { y = Pad(x, [0,0]) }"};
  c.becomes("y = x");
  c.with("[0,0]", "[1,-1]").does_not_match();
}

TEST(RemoveLoneOperand, CoversJoinsAndSplits) {
  const RuleCase c{"remove-lone-operand", "g (f32[N] x) => (y) { y = Concat<axis=0>(x) }"};
  c.becomes("y = x");
  c.with("Concat<axis=0>", "Split<num_outputs=1>").becomes("y = x");
  c.with("Concat<axis=0>", "Clip").with("f32", "i32").becomes("y = x");
  c.with("Concat<axis=0>", "Clip").declines("infinite");
  c.with("Concat<axis=0>(x)", "Clip(x, _, 0.5)").does_not_match();
  c.with("(x) }", "(x, x) }").does_not_match();
}

TEST(RemoveTrivialReduction, NeedsAxesOfSizeOne) {
  const RuleCase c{"remove-trivial-reduction", "g (f32[N,1] x) => (y) { y = ReduceSum<keepdims=1>(x, [1]) }"};
  c.becomes("y = x");
  c.with("keepdims=1", "keepdims=0").becomes("y = Squeeze(x, [1])");
  c.with("(x, [1])", "(x)").does_not_match();
  c.with("[N,1]", "[N,0]").does_not_match();
  c.with("ReduceSum", "ReduceL1").does_not_match();
}

TEST(RemoveUnitPool, KeepsStrides) {
  const RuleCase c{"remove-unit-pool", "g (f32[1,2,4,4] x) => (y) { y = MaxPool<kernel_shape=[1,1]>(x) }"};
  c.becomes("y = x");
  c.with("[1,1]>", "[1,1], strides=[2,2]>").does_not_match();
}

TEST(RemoveUnitResize, LooksAtTheScales) {
  const RuleCase c{"remove-unit-resize", R"(g (f32[2,3] x) => (y) { y = Resize<mode="linear">(x, _, [1.0,1.0]) })"};
  c.becomes("y = x");
  c.with("1.0]", "1.25]").declines("scales are not 1");
}

TEST(RemoveImpliedExpand, NeedsAnotherOperandToSupplyTheSizes) {
  const RuleCase c{"remove-implied-expand",
                   "g (f32[N,1] x, f32[N,4] z) => (y) { s = Shape(z)  e = Expand(x, s)  y = Div(z, e) }"};
  c.becomes("y = Div(z, x)");
  c.with("Expand(x, s)", "ConstantOfShape<value=f32[1]{2}>(s)").becomes("y = Div(z, 2.0)");
  c.with("Div(z, e)", "Div(x, e)").does_not_match();
}

TEST(MergeDuplicates, ComparesOperandsAndAttributes) {
  const RuleCase c{"merge-duplicates", R"(
    g (f32[N] x, f32[N] z) => (y) { a = Mul(x, z)  b = Mul(z, x)  y = Concat<axis=0>(a, b) })"};
  c.becomes("a = Mul(x, z)  y = Concat<axis=0>(a, a)");
  c.with("Mul", "Sub").does_not_match();
  c.with("Mul(x, z)", "Elu<alpha=0.5>(x)").with("Mul(z, x)", "Elu(x)").does_not_match();
  c.with("Mul(x, z)", "RandomNormalLike(x)").with("Mul(z, x)", "RandomNormalLike(x)").declines("random");
}

}  // namespace
}  // namespace cleave::testing
