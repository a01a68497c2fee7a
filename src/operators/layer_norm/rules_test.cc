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

}  // namespace
}  // namespace cleave::testing
