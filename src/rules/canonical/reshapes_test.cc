#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(MergeReshapes, ResolvesZerosAgainstTheRightInput) {
  const RuleCase c{"merge-reshapes", "g (f32[2,3,4] x) => (y) { a = Reshape(x, [4,3,2])  y = Reshape(a, [0,6,-1]) }"};
  c.becomes("y = Reshape(x, [4,6,1])");
  c.with("=> (y)", "=> (y, a)").becomes("a = Reshape(x, [4,3,2])  y = Reshape(x, [4,6,1])");
  c.with("[0,6,-1]", "[2,3,4]").becomes("y = x");
  c.with("[2,3,4]", "[N,3,4]").with("[4,3,2]", "[0,12]").with("[0,6,-1]", "[0,6,2]").becomes("y = Reshape(x, [0,6,2])");
  c.with("[2,3,4]", "[0,6,2]")
      .with("[4,3,2]", "[3,2,-1]")
      .with("Reshape(a, [0,6,-1])", "Reshape<allowzero=1>(a, [0,0,3])")
      .becomes("y = Reshape<allowzero=1>(x, [0,0,3])");
}

TEST(MergeReshapes, UsesUnsqueezeWhereSizesVary) {
  const RuleCase c{"merge-reshapes", "g (f32[B,T] x) => (y) { a = Unsqueeze(x, [1])  y = Unsqueeze(a, [2]) }"};
  c.becomes("y = Unsqueeze(x, [1,2])");
  c.with("Unsqueeze(a, [2])", "Transpose<perm=[1,0,2]>(a)").becomes("y = Unsqueeze(x, [0])");
  c.with("Unsqueeze(a, [2])", "Transpose<perm=[2,1,0]>(a)").does_not_match();
}

TEST(UseConstantReshapeTarget, InfersASizeOnlyBesideSizesThatAreNeverZero) {
  const RuleCase c{"use-constant-reshape-target", R"(
    g (f32[B,3,T,4] x) => (y) {
      batch  = Shape<end=1>(x)
      length = Shape<start=2, end=3>(x)
      wide   = Mul(length, [4])
      target = Concat<axis=0>(batch, [3], wide)
      y      = Reshape(x, target)
    })"};
  c.declines("no constant");
  c.with("[3], wide", "[3], [-1]").becomes("y = Reshape(x, [0,3,-1])");
  c.with("[B,", "[2,").becomes("y = Reshape(x, [2,3,-1])");
  c.with("[3], wide", "[6], length, [2]").becomes("y = Reshape(x, [0,6,0,2])");
}

TEST(CancelReshapesAroundElementwise, PassesOnlyScalarOperands) {
  const RuleCase c{"cancel-reshapes-around-elementwise", R"(
    g (f32[N,6] x) => (y) { a = Reshape(x, [0,2,3])  r = Relu(a)  m = Mul(r, 0.5)  y = Reshape(m, [0,6]) })"};
  c.becomes("r = Relu(x)  y = Mul(r, 0.5)");
  c.with("[0,6]", "[0,3,2]").becomes("r = Relu(x)  m = Mul(r, 0.5)  y = Reshape(m, [0,3,2])");
  c.with("0.5", "f32[3]{...}").does_not_match();
  c.with("=> (y)", "=> (y, r)").declines("used outside");
}

TEST(CancelReshapesAroundMatMul, NeedsTheRowsKept) {
  const RuleCase c{"cancel-reshapes-around-matmul", R"(
    g (f32[2,3,4] x) => (y) { a = Reshape(x, [6,4])  p = MatMul(a, f32[4,5]{...})  y = Reshape(p, [2,3,5]) })"};
  c.becomes("y = MatMul(x, f32[4,5]{...})");
  c.with("[2,3,5]", "[3,2,5]").does_not_match();
  c.with("f32[2,3,4]", "f32[2,4,3]").declines("changes the rows");
}

TEST(FoldReshapeIntoReduction, NeedsTheSameAxes) {
  const RuleCase c{"fold-reshape-into-reduction",
                   "g (f32[4,4,4] x) => (y) { m = ReduceMean<keepdims=0>(x, [1])  y = Unsqueeze(m, [1]) }"};
  c.becomes("y = ReduceMean<keepdims=1>(x, [1])");
  c.with("Unsqueeze(m, [1])", "Unsqueeze(m, [2])").does_not_match();
  c.with("=> (y)", "=> (y, m)").declines("used outside");
}

TEST(MergeExpands, KeepsEverySize) {
  const RuleCase c{"merge-expands", "g (f32[1,1] x, f32[N,1] z) => (y) { a = Expand(x, [2,1])  y = Expand(a, [1,3]) }"};
  c.becomes("y = Expand(x, [2,3])");
  c.with("a = Expand(x, [2,1])", "s = Shape(z)  a = Expand(x, s)").declines("varies");
}

}  // namespace
}  // namespace cleave::testing
