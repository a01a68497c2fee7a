#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(LowerLayerNorm, TakesTheLastAxisAndTheSumBeforeIt) {
  const RuleCase c{"lower-layer-norm, fold-residual-into-layer-norm", R"(
    g (f32[N,6] a, f32[N,6] b, f32[6] gain) => (y) { sum = Add(a, b)  y = LayerNormalization<epsilon=0.1>(sum, gain) })"};
  c.becomes("y = ai.cleave.LayerNorm<epsilon=0.1>(a, gain, _, b)");
  c.with("LayerNormalization", "RMSNormalization")
      .becomes("y = ai.cleave.LayerNorm<epsilon=0.1, centre=0>(a, gain, _, b)");
  c.with("=> (y)", "=> (y, sum)").becomes("y, sum = ai.cleave.LayerNorm<epsilon=0.1, output_sum=1>(a, gain, _, b)");
  c.with("f32[N,6] b", "f32[M,6] b").becomes("sum = Add(a, b)  y = ai.cleave.LayerNorm<epsilon=0.1>(sum, gain)");
  c.with("epsilon", "axis=0, epsilon").declines("more than the last axis");
  c.with("f32[6] gain", "f32[N,6] gain").declines("one entry for each column");
  c.with("(y) { sum = Add(a, b)  y", "(y, mean) { sum = Add(a, b)  y, mean").declines("statistics");
  c.with("f32[", "f64[").declines("not f32");
}

TEST(FuseModulation, TakesOneRowForEachSequence) {
  const RuleCase c{"fuse-modulation", R"(
    g (f32[B,T,6] x, f32[6] gain, f32[B,1,6] scale, f32[B,1,6] shift) => (y) {
      normed = ai.cleave.LayerNorm<epsilon=0.1>(x, gain)  scaled = Mul(scale, normed)  y = Add(scaled, shift)
    })"};
  c.becomes("both = Mul(gain, scale)  y = ai.cleave.LayerNorm<epsilon=0.1>(x, both, shift)");
  c.with("(x, gain)", "(x, f32[6]{1,1,1,1,1,1})").becomes("y = ai.cleave.LayerNorm<epsilon=0.1>(x, scale, shift)");
  c.with("(x, gain)", "(x, gain, gain)").declines("has a bias");
  c.with("=> (y)", "=> (y, normed)").declines("used outside");
  c.with("[B,1,6] scale", "[B,T,6] scale").does_not_match();
  c.with("[B,1,6] scale", "[C,1,6] scale").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
