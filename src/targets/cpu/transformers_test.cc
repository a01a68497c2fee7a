#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(LowerAttention, ReadsPackedProjectionsInPlace) {
  const RuleCase c{"lower-attention, lower-rotary", R"(
    g (f32[B,T,16] all, f32[1,T,4] table, bool[T,T] mask) => (y) {
      q, k, v = Split<axis=2>(all, [8,4,4])
      turned = Rotary<heads=1>(k, table, table)
      y = ScaledAttention<heads=2, kv_heads=1, scale=0.01, fill=-5.0>(q, turned, v, _, mask)
    })"};
  c.becomes(R"(
      turned = ai.cleave.Rotary<heads=1, head_size=4, offsets=[8]>(all, table, table)
      keep = Cast<to=f32>(mask)
      y = ai.cleave.Attention<heads=2, kv_heads=1, head_size=4, value_size=4, offsets=[0,0,12], scale=0.01, fill=-5.0,
                              zero_undefined_rows=0>(all, turned, all, _, keep))");
  c.with("f32[", "f16[").declines("not f32");
}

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
