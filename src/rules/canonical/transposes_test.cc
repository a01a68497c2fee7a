#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

constexpr const char* kRules = "merge-transposes, sink-transpose";

TEST(MergeTransposes, ComposesInOrder) {
  const RuleCase c{"merge-transposes",
                   "g (f32[3,3,3] x) => (y) { t = Transpose<perm=[0,2,1]>(x)  y = Transpose<perm=[1,0,2]>(t) }"};
  c.becomes("y = Transpose<perm=[2,0,1]>(x)");
  c.with("[1,0,2]", "[0,2,1]").becomes("y = x");
}

TEST(MergeRearrangements, FindsTheTransposeBehindAFlattenedBatch) {
  const RuleCase c{"merge-rearrangements", R"(
    g (f32[B,2,4,4] x) => (y) {
      a = Reshape(x, [-1,4,4])
      t = Transpose<perm=[0,2,1]>(a)
      y = Reshape(t, [-1,2,4,4])
    })"};
  c.becomes("y = Transpose<perm=[0,1,3,2]>(x)");
  c.with("[-1,2,4,4]", "[-1,32]").becomes("t = Transpose<perm=[0,1,3,2]>(x)  y = Reshape(t, [0,32])");
  c.with("[-1,4,4]", "[-1,8,2]").does_not_match();
  c.with("=> (y)", "=> (y, t)").does_not_match();
}

// `statements` turn t, which is channels-last, into u.
RuleCase between_transposes(std::string_view statements) {
  return {kRules, format(R"(
    g (f32[N,3,4,5] x, f32[N,3,4,5] z, f32[3] v) => (y) {{
      t = Transpose<perm=[0,2,3,1]>(x)
      {}
      y = Transpose<perm=[0,3,1,2]>(u)
    }})",
                         statements)};
}

TEST(SinkTranspose, PassesElementwiseOperators) {
  between_transposes("r = Relu(t)  u = Add(r, f32[3]{...})").becomes("r = Relu(x)  y = Add(r, f32[1,3,1,1]{...})");
  between_transposes("u = Clip(t, _, 0.5)").becomes("y = Clip(x, _, 0.5)");
  between_transposes("s = Transpose<perm=[0,2,3,1]>(z)  u = Sub(s, t)").becomes("y = Sub(z, x)");
  between_transposes("s = Sigmoid(t)  u = Mul(t, s)").becomes("s = Sigmoid(x)  y = Mul(x, s)");
  between_transposes("u = Mul(t, v)").becomes("w = Reshape(v, [1,3,1,1])  y = Mul(x, w)");
}

TEST(SinkTranspose, RenumbersAxes) {
  between_transposes("u = Concat<axis=3>(t, t)").becomes("y = Concat<axis=1>(x, x)");
  between_transposes("u = Softmax<axis=-1>(t)").becomes("y = Softmax<axis=1>(x)");
  between_transposes("u = Slice(t, [0,1], [1,3])").becomes("y = Slice(x, [0,1], [1,3], [0,2])");
  between_transposes("u = Pad(t, [0,1,2,3,0,4,5,6])").becomes("y = Pad(x, [0,3,1,2,0,6,4,5])");
  between_transposes("u = ReduceMax(t, [1,2])").becomes("y = ReduceMax(x, [2,3])");
  between_transposes("u = Softmax<axis=-1>(t)").at_opset(11).declines("inner axis");
}

TEST(SinkTranspose, CountsTheAxesThatRemain) {
  const RuleCase c{kRules, R"(
    g (f32[2,3,4,5] x) => (y) { t = Transpose<perm=[0,2,3,1]>(x)  y = ReduceSum<keepdims=0>(t, [1]) })"};
  c.becomes("s = ReduceSum<keepdims=0>(x, [2])  y = Transpose<perm=[0,2,1]>(s)");
  c.with("(t, [1])", "(t, [1,2])").becomes("y = ReduceSum<keepdims=0>(x, [2,3])");
}

TEST(SinkTranspose, TransposesTheOtherOperandIfThatSavesANode) {
  const RuleCase c{kRules, R"(
    g (f32[4,4] x, f32[4,4] z) => (y) { t = Transpose<perm=[1,0]>(x)  s = Sub(t, z)  y = Transpose<perm=[1,0]>(s) })"};
  c.becomes("w = Transpose<perm=[1,0]>(z)  y = Sub(x, w)");
}

TEST(SinkTranspose, LeavesNormalisationsOnTheLastAxis) {
  const RuleCase c{kRules,
                   "g (f32[4,4] x) => (y) { t = Transpose<perm=[1,0]>(x)  m = ReduceMean(t, [1])  y = Sub(t, m) }"};
  c.declines("would add nodes");
  c.with("Sub(t, m)", "Softmax(t)").declines("fastest on the last axis");
}

TEST(SwapVectorProduct, NeedsTheLastTwoAxesSwapped) {
  const RuleCase c{"swap-vector-product",
                   "g (f32[4,4,4] x, f32[4] v) => (y) { t = Transpose<perm=[0,2,1]>(x)  y = MatMul(t, v) }"};
  c.becomes("y = MatMul(v, x)");
  c.with("[4,4,4]", "[4,N]").with("[0,2,1]", "[1,0]").becomes("y = MatMul(v, x)");
  c.with("[0,2,1]", "[2,1,0]").does_not_match();
  c.with("f32[4] v", "f32[4,1] v").does_not_match();
}

TEST(SinkTranspose, NeverAddsNodes) {
  const RuleCase c{kRules, "g (f32[4,4] x, f32[4,4] z) => (y) { t = Transpose<perm=[1,0]>(x)  y = Add(t, z) }"};
  c.declines("would add nodes");
  c.with("Add(t, z)", "Relu(t)").with("=> (y)", "=> (y, t)").declines("would add nodes");
  c.with("y = Add(t, z)", "y, w = Split<num_outputs=2>(t)").with("=> (y)", "=> (y, w)").declines("would add nodes");
  c.with("Add(t, z)", "Add(t, f32[2,1,1]{...})").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
