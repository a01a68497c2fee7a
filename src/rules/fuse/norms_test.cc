#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseLayerNorm, FusesOnlyWhenTheMeaningIsTheSame) {
  const RuleCase c{"fuse-layer-norm, fold-affine-into-norm", R"(
    g (f32[N,4,4] x, f32[4] gain) => (y) {
      mean     = ReduceMean<keepdims=1>(x, [-1])
      centred  = Sub(x, mean)
      square   = Mul(centred, centred)
      variance = ReduceMean<keepdims=1>(square, [2])
      sum      = Add(variance, 0.01)
      root     = Sqrt(sum)
      unit     = Div(centred, root)
      scaled   = Mul(gain, unit)
      y        = Add(scaled, f32[1,1,4]{...})
    })"};
  c.becomes("y = LayerNormalization<epsilon=0.01>(x, gain, f32[4]{...})");
  c.with("f32[4] gain", "f32[4,1] gain").becomes(R"(unit = LayerNormalization<epsilon=0.01>(x, f32[4]{1})
                  scaled = Mul(gain, unit)  y = Add(scaled, f32[1,1,4]{...}))");
  c.with("[-1]", "[1]").with("[2]", "[1]").declines("only the last axes");
  c.with("[-1]", "[1,2]").declines("different axes");
  c.with("[N,4,4]", "[4,4,4]").with("keepdims=1", "keepdims=0").declines("keep its axes");
  c.with("[N,4,4]", "[N,4,C]").declines("must be fixed");
  c.with("f32", "f64").declines("statistics in f32");
  c.with("=> (y)", "=> (y, root)").declines("used outside");
  c.with("[N,4,4]", "[N,4,4,4]")
      .with("[-1]", "[2,3]")
      .with("[2]", "[2,3]")
      .with("Mul(gain, unit)", "Mul(unit, f32[4,1,1]{...})")
      .becomes(R"(unit = InstanceNormalization<epsilon=0.01>(x, f32[4]{1}, f32[4]{0})
                  scaled = Mul(unit, f32[4,1,1]{...})  y = Add(scaled, f32[1,1,4]{...}))");
  c.at_opset(16).declines("opset 16");
}

TEST(FuseLayerNorm, TakesKerasSpelling) {
  const RuleCase c{"drop-variance-correction, fuse-scaled-layer-norm, fold-affine-into-norm", R"(
    g (f32[N,4,4] x) => (y) {
      mean     = ReduceMean(x, [2])
      centred  = Sub(x, mean)
      square   = Mul(centred, centred)
      moment   = ReduceMean(square, [2])
      residue  = ReduceMean(centred, [-1])
      excess   = Mul(residue, residue)
      rest     = Sub(moment, excess)
      variance = Relu(rest)
      sum      = Add(variance, 0.01)
      root     = Sqrt(sum)
      factor   = Div(f32[4]{...}, root)
      y        = Mul(centred, factor)
    })"};
  c.becomes("y = LayerNormalization<epsilon=0.01>(x, f32[4]{...})");
  c.with("[-1]", "[1]").declines("different axes");
  c.with("ReduceMean(x,", "ReduceMax(x,").does_not_match();
  c.with("ReduceMean(x,", "ReduceMean<keepdims=0>(x,").with("[N,", "[4,").declines("alike");
}

TEST(FuseLayerNorm, TakesTensorFlowsSpelling) {
  const RuleCase c{"fuse-distributed-layer-norm, fold-affine-into-norm", R"(
    g (f32[N,4] x) => (y) {
      mean     = ReduceMean(x, [1])
      centred  = Sub(x, mean)
      square   = Mul(centred, centred)
      variance = ReduceMean(square, [1])
      sum      = Add(variance, 0.01)
      root     = Sqrt(sum)
      factor   = Div(f32[4]{...}, root)
      scaled   = Mul(x, factor)
      offset   = Mul(mean, factor)
      shift    = Sub(f32[4]{...}, offset)
      y        = Add(scaled, shift)
    })"};
  c.becomes("y = LayerNormalization<epsilon=0.01>(x, f32[4]{...}, f32[4]{...})");
  c.with("Mul(x, factor)", "Mul(centred, factor)").does_not_match();
}

TEST(FuseRmsNorm, TakesTheGainButNoBias) {
  const RuleCase c{"fuse-rms-norm, fold-affine-into-norm", R"(
    g (f32[B,T,8] x) => (y) {
      square = Mul(x, x)
      mean   = ReduceMean(square, [2])
      sum    = Add(mean, 0.01)
      root   = Sqrt(sum)
      unit   = Div(x, root)
      y      = Mul(unit, f32[8]{...})
    })"};
  c.becomes("y = RMSNormalization<epsilon=0.01>(x, f32[8]{...})");
  c.with("Mul(unit", "Add(unit").becomes("n = RMSNormalization<epsilon=0.01>(x, f32[8]{1})  y = Add(n, f32[8]{...})");
  c.with("[2]", "[1]").declines("only the last axes");
}

TEST(FoldAffineIntoNorm, ScalesTheBiasToo) {
  const RuleCase c{"fold-affine-into-norm", R"(
    g (f32[N,4] x) => (y) { n = LayerNormalization(x, f32[4]{...}, f32[4]{...})  y = Mul(n, 3.0) })"};
  c.becomes("y = LayerNormalization(x, f32[4]{...}, f32[4]{...})");
  c.with("3.0", "f32[1,1,4]{...}").declines("shape of the gain");
  c.with("3.0", "inf.").declines("not finite");
}

TEST(FuseL2Length, NeedsNoEpsilon) {
  const RuleCase c{"fuse-l2-length", "g (f32[N,4,4] x) => (y) { q = Mul(x, x)  s = ReduceSum(q, [1,2])  y = Sqrt(s) }"};
  c.becomes("y = ReduceL2(x, [1,2])");
  c.with("y = Sqrt(s)", "e = Add(s, 0.1)  y = Sqrt(e)").does_not_match();
}

TEST(FuseL2Norm, NeedsAVectorOfZerosToStayZero) {
  // After the Relu a quarter of the vectors are zeros.
  const RuleCase c{"fuse-l2-norm", R"(
    g (f32[N,2,9] signs) => (y) {
      x = Relu(signs)  length = ReduceL2(x, [1])
      none = Equal(length, 0.0)  unit = Div(x, length)  y = Where(none, 0.0, unit)
    })"};
  const char* guard = "unit = Div(x, length)  y = Where(none, 0.0, unit)";
  const char* fused = "x = Relu(signs)  y = LpNormalization<axis=1>(x)";
  c.becomes(fused);
  c.with(guard, "safe = Where(none, 1.0, length)  y = Div(x, safe)").becomes(fused);
  c.with(guard, "y = Div(x, length)").declines("gives NaN");
  c.with("Where(none, 0.0,", "Where(none, 7.0,").declines("gives NaN");
  c.with("[1]", "[1,2]").declines("one axis");
}

}  // namespace
}  // namespace cleave::testing
