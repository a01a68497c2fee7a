#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseGelu, TakesEveryBracketingOfTheErfFormula) {
  const RuleCase c{"fuse-gelu", R"(
    g (f32[N,8] x) => (y) {
      scaled = Div(x, 1.4142135)
      curve  = Erf(scaled)
      gate   = Add(curve, 1.0)
      p      = Mul(x, gate)  y = Mul(p, 0.5)
    })"};
  const std::string product = "Mul(x, gate)  y = Mul(p, 0.5)";
  c.becomes("y = Gelu(x)");
  c.with(product, "Mul(0.5, x)  y = Mul(p, gate)").becomes("y = Gelu(x)");
  c.with(product, "Div(gate, 2.0)  y = Mul(x, p)").becomes("y = Gelu(x)");
  c.with("Div(x, 1.4142135)", "Mul(0.70710678, x)").becomes("y = Gelu(x)");
  c.with("1.4142135", "1.4142").declines("not Gelu's");
  c.with("0.5", "0.51").does_not_match();
  c.with("0.5", "f32[1,1,1]{0.5}").does_not_match();
  c.with("f32", "f64").with("1.4142135", "1.4142135623730951").declines("no Gelu for f64");
  c.with("=> (y)", "=> (y, gate)").declines("used outside");
  c.at_opset(19).declines("opset 19");
}

TEST(FuseGelu, FindsTheInputBehindABias) {
  const RuleCase c{"fuse-gelu", R"(
    g (f32[N,8] z) => (y) {
      x     = Add(z, 0.25)
      cube  = Pow(x, 3.0)
      small = Mul(cube, 0.044715)
      sum   = Add(x, small)
      inner = Mul(sum, 0.7978845608)
      curve = Tanh(inner)
      gate  = Add(curve, 1.0)
      half  = Mul(x, 0.5)
      y     = Mul(half, gate)
    })"};
  const std::string fused = R"(x = Add(z, 0.25)  y = Gelu<approximate="tanh">(x))";
  c.becomes(fused);
  c.with("cube  = Pow(x, 3.0)", "square = Mul(x, x)  cube = Mul(x, square)").becomes(fused);
  c.with("0.044715", "0.045").declines("not Gelu's");
  c.with("Mul(x, 0.5)", "Mul(z, 0.5)").declines("not Gelu's");
}

TEST(FuseSwish, KeepsAlpha) {
  const RuleCase c{"fuse-swish", "g (f32[N] x) => (y) { a = Mul(x, 1.702)  s = Sigmoid(a)  y = Mul(s, x) }"};
  c.becomes("y = Swish<alpha=1.702>(x)");
  c.with("Sigmoid(a)", "Sigmoid(x)").becomes("y = Swish(x)");
  c.with("Mul(x, 1.702)", "Add(x, 1.702)").does_not_match();
  c.with("=> (y)", "=> (y, s)").declines("used outside");
}

TEST(FuseHardSwish, FromAClipOrAHardSigmoid) {
  const RuleCase c{"fuse-hard-sigmoid, fuse-hard-swish", R"(
    g (f32[N] x) => (y) { a = Add(x, 3.0)  c = Clip(a, 0.0, 6.0)  p = Mul(x, c)  y = Div(p, 6.0) })"};
  c.becomes("y = HardSwish(x)");
  c.with("p = Mul(x, c)  y = Div(p, 6.0)", "p = Div(c, 6.0)  y = Mul(x, p)").becomes("y = HardSwish(x)");
  c.with("0.0, 6.0", "0.0").does_not_match();
  c.with("3.0", "2.0").does_not_match();
  RuleCase("fuse-hard-swish", "g (f32[N] x) => (y) { h = HardSigmoid(x)  y = Mul(x, h) }").declines("not 1/6");
}

TEST(FuseHardSigmoid, TakesAnyRampUpToOne) {
  const RuleCase c{"fuse-hard-sigmoid", R"(
    g (f32[N] x) => (y) { m = Mul(x, 0.25)  a = Add(m, 0.75)  y = Clip(a, 0.0, 1.0) })"};
  c.becomes("y = HardSigmoid<alpha=0.25, beta=0.75>(x)");
  c.with("=> (y)", "=> (y, m)").becomes("m = Mul(x, 0.25)  y = HardSigmoid<alpha=1.0, beta=0.75>(m)");
  c.with("1.0", "2.0").does_not_match();
  c.with("Add(m, 0.75)", "Mul(m, m)").does_not_match();
}

TEST(FusePRelu, GetsTheSignOfTheSlope) {
  const RuleCase c{"fuse-prelu", R"(
    g (f32[N,2] x) => (y) { p = Relu(x)  n = Neg(x)  r = Relu(n)  m = Mul(r, f32[2]{0.5,2})  y = Sub(p, m) })"};
  c.becomes("y = PRelu(x, f32[2]{0.5,2})");
  c.with("Sub(p, m)", "Add(m, p)").becomes("y = PRelu(x, f32[2]{-0.5,-2})");
  c.with("Relu(n)", "Min(x, 0.0)").with("Sub", "Add").becomes("y = PRelu(x, f32[2]{0.5,2})");
  c.with("Sub(p, m)", "Sub(m, p)").does_not_match();
  c.with("[N,2]", "[N,1]").declines("may widen");
}

TEST(FuseMish, NeedsOneInput) {
  const RuleCase c{"fuse-mish", "g (f32[4] x, f32[4] z) => (y) { s = Softplus(x)  t = Tanh(s)  y = Mul(x, t) }"};
  c.becomes("y = Mish(x)");
  c.with("Mul(x", "Mul(z").does_not_match();
}

TEST(FuseLeakyRelu, ChecksTheSlope) {
  const RuleCase c{"fuse-leaky-relu", "g (f32[N] x) => (y) { m = Mul(x, 0.2)  y = Max(m, x) }"};
  c.becomes("y = LeakyRelu<alpha=0.2>(x)");
  c.with("0.2", "1.5").declines("between 0 and 1");
  c.with("0.2", "1.5")
      .with("y = Max(m, x)", "p = Greater(x, 0.0)  y = Where(p, x, m)")
      .becomes("y = LeakyRelu<alpha=1.5>(x)");
  c.with("f32", "f64").declines("no LeakyRelu");
}

TEST(FuseSigmoid, KeepsAnExactTail) {
  const RuleCase c{"fuse-sigmoid", "g (f32[N] x) => (y) { n = Neg(x)  e = Exp(n)  d = Add(e, 1.0)  y = Div(1.0, d) }"};
  c.becomes("y = Sigmoid(x)");
  c.with("y = Div(1.0, d)", "s = Div(1.0, d)  y = Log(s)").declines("small values");
}

TEST(FuseSoftmax, NeedsOneKeptAxis) {
  const RuleCase c{"fuse-softmax", R"(
    g (f32[4,4] x) => (y) { m = ReduceMax(x, [0])  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, [0])  y = Div(e, s) })"};
  c.becomes("y = Softmax<axis=0>(x)");
  c.with("(e, [0])", "(e, [1])").declines("one same axis");
  c.with("ReduceSum", "ReduceSum<keepdims=0>").declines("keep their axis");
}

}  // namespace
}  // namespace cleave::testing
