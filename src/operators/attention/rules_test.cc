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

}  // namespace
}  // namespace cleave::testing
