#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(LowerCachedAttention, DeclinesWhatTheKernelLacks) {
  const RuleCase c{"lower-cached-attention", R"(
    g (f32[1,S,64] x, f32[1,1,C,16] pk, f32[1,1,C,16] pv, i32[1] last, i32[] total, i64[1,S] at) => (y, k, v) {
      y, k, v = com.microsoft.GroupQueryAttention<num_heads=2, kv_num_heads=1>(x, _, _, pk, pv, last, total)
    })"};
  c.with("total)\n", "total, _, _, at)\n").declines("position ids");
  c.with("total)\n", "total, _, _, _, x)\n").declines("a bias");
  c.with("total)\n", "total, _, _, _, _, _, x)\n").declines("input 12");
  c.with("<num", "<causal=0, num").declines("both directions");
  c.with("<num", "<smooth_softmax=1, num").declines("smooth");
  c.with("<num", "<qk_output=1, num").declines("the attribute qk_output");
  c.with("<num", "<do_rotary=1, num").declines("the cosines");
  c.with("f32[", "f16[").declines("the query in f32");
  c.with("pk, pv, last", "_, _, last").declines("the past key");
}

}  // namespace
}  // namespace cleave::testing
