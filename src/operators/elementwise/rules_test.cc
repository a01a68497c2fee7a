#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseElementwise, TakesARegionThatSavesBytes) {
  const RuleCase c{"fuse-elementwise", R"(
    g (f32[N,256] x, f32[256] gain) => (y) {
      a = Mul(x, gain)
      b = Tanh(a)
      c = Add(b, 1.5)
      y = Mul(c, a)
    })"};
  c.becomes(R"(y = ai.cleave.Elementwise<program=[17,0,1, 6,5,0, 15,6,-1, 17,7,5],
                                         program_parameters=[1.0,0.0, 1.0,0.0, 1.5,0.0, 1.0,0.0]>(x, gain))");
  c.with("[N,256]", "[1,256]").declines("too small");
  c.with("=> (y)", "=> (y, b, c)").does_not_match();
  c.with("f32", "f64").with("1.5", "f64{1.5}").does_not_match();
}

TEST(FuseElementwise, LeavesOutWhatItsReaderBroadcasts) {
  RuleCase("fuse-elementwise", "g (f32[N,T,256] x, f32[256] g) => (y) { s = Sigmoid(g)  y = Mul(x, s) }")
      .declines("repeated");
}

TEST(FuseElementwise, TakesOneOperatorThatBroadcastsAlongShortRows) {
  const RuleCase c{"fuse-elementwise", "g (f32[N,500,16] x, f32[N,500,1] total) => (y) { y = Div(x, total) }"};
  const char* program = "y = ai.cleave.Elementwise<program=[18,0,1], program_parameters=[1.0,0.0]>(x, total)";
  c.becomes(program);
  c.with(",16]", ",256]").does_not_match();
  c.with("[N,500,1]", "[N,1,1]").does_not_match();
  c.with("[N,500,1]", "[N,500,16]").does_not_match();
  c.with("[N,500,16]", "[1,500,2]").with("[N,500,1]", "[N,1,2]").becomes(program);
  c.with("[N,500,16]", "[N,500,1]").with("[N,500,1] total", "[] total").becomes(program);
  c.with("N,500", "2,5").declines("too small");
}

TEST(FuseElementwise, KeepsAConstantThatRaisesTheRank) {
  RuleCase("fuse-elementwise", "g (f32[N,256] x) => (y) { a = Neg(x)  y = Mul(a, f32[1,1,1]{2}) }")
      .becomes(R"(y = ai.cleave.Elementwise<program=[11,0,0, 17,5,1],
                                            program_parameters=[1.0,0.0, 1.0,0.0]>(x, f32[1,1,1]{2}))");
}

TEST(FuseElementwise, TakesASoftmaxAlongAnyAxisButTheLast) {
  const RuleCase c{"fuse-elementwise", "g (f32[N,900,8,8] x) => (y) { y = Softmax<axis=1>(x) }"};
  c.becomes(R"(y = ai.cleave.Elementwise<axes=[-3], program=[36,0,0, 16,0,5, 22,6,0, 34,7,0, 18,7,8],
                                            program_parameters=[1.0,0.0, 1.0,0.0, 1.0,0.0, 1.0,0.0, 1.0,0.0]>(x))");
  c.with("Softmax", "LogSoftmax")
      .becomes(R"(y = ai.cleave.Elementwise<axes=[-3], program=[36,0,0, 16,0,5, 22,6,0, 34,7,0, 23,8,0, 16,6,9],
                      program_parameters=[1.0,0.0, 1.0,0.0, 1.0,0.0, 1.0,0.0, 1.0,0.0, 1.0,0.0]>(x))");
  c.with("axis=1", "axis=3").does_not_match();
  c.with("N,900,", "1,9,").declines("too small");
}

TEST(FuseElementwise, TakesReductionsAlongOneSetOfAxes) {
  const RuleCase c{"fuse-elementwise", R"(
    g (f32[N,T,8] x) => (y) {
      top = ReduceMax(x, i64[1]{1})
      below = Sub(x, top)
      y = ReduceSum<keepdims=0>(below, i64[1]{1})
    })"};
  c.becomes(R"(s = ai.cleave.Elementwise<axes=[-2], program=[36,0,0, 16,0,5, 34,6,0],
                                         program_parameters=[1.0,0.0, 1.0,0.0, 1.0,0.0]>(x)
               y = Squeeze(s, [-2]))");
  c.with("keepdims=0>(below, i64[1]{1})", "keepdims=1>(below, i64[1]{2})").becomes(R"(
      below = ai.cleave.Elementwise<axes=[-2], program=[36,0,0, 16,0,5], program_parameters=[1.0,0.0, 1.0,0.0]>(x)
      y = ai.cleave.Elementwise<axes=[-1], program=[34,0,0], program_parameters=[1.0,0.0]>(below))");
}

TEST(FuseElementwise, LeavesQuantisedOperatorsToTheRuntime) {
  RuleCase("fuse-elementwise", R"(g (u8[N,256] q, f32[N,256] r) => (y) {
      x = DequantizeLinear(q, 0.1, u8{3})
      a = Add(x, r)
      b = Relu(a)
      y = QuantizeLinear(b, 0.2, u8{0}) })")
      .declines("in integers");
}

TEST(LowerSmallRegion, TakesAWholeRegionAfterAKernel) {
  const RuleCase c{"lower-small-region", R"(g (f32[1,5] x, f32[1,4] r) => (y) {
      p = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...})
      n = Neg(r)
      y = Add(p, n) })"};
  c.becomes(R"(p = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...})
               y = ai.cleave.Elementwise<program=[11,0,0, 15,1,5], program_parameters=[1.0,0.0, 1.0,0.0]>(r, p))");
  c.with("ai.cleave.Linear<channels=4>(x, f32[1,5,16]", "MatMul(x, f32[5,4]").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
