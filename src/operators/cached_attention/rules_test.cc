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

TEST(FuseCacheCasts, NeedsBothCachesInFloat16Only) {
  const RuleCase c{"fuse-cache-casts", R"(
    g (f32[1,1,64] x, f16[1,1,3,16] pk, f16[1,1,3,16] pv) => (y, k, v) {
      wide_pk = Cast<to=f32>(pk)
      wide_pv = Cast<to=f32>(pv)
      y, wide_k, wide_v = ai.cleave.CachedAttention<heads=2, kv_heads=1, head_size=16, scale=0.25>(
          x, wide_pk, wide_pv, i32[1]{3}, i32[]{4})
      k = Cast<to=f16>(wide_k)
      v = Cast<to=f16>(wide_v)
    })"};
  c.becomes(R"(y, k, v = ai.cleave.CachedAttentionFp16<heads=2, kv_heads=1, head_size=16, scale=0.25>(
      x, pk, pv, i32[1]{3}, i32[]{4}))");
  c.with("=> (y, k, v)", "=> (y, k, v, wide_k)").declines("also needed in float32");
  c.with("v = Cast<to=f16>", "v = Cast<to=bf16>").declines("also needed in float32");
}

}  // namespace
}  // namespace cleave::testing
