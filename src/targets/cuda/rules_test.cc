// The CPU runs few of these operators. tests/test_cuda.py checks the answers of the others, and tests/cuda the limits.
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(UseMultiHeadAttention, DeclinesWhatTheOperatorCannotSay) {
  const RuleCase c{"use-multi-head-attention", R"(
    g (f32[B,T,16] q, f32[B,S,16] k, f32[B,S,16] v) => (y) {
      y = ScaledAttention<heads=2, kv_heads=2, scale=0.5>(q, k, v)
    })"};
  c.becomes("y = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.5>(q, k, v)");
  c.with("kv_heads=2", "kv_heads=1").with("S,16", "S,8").declines("share keys");
  c.with("scale=0.5", "scale=0.0").declines("the scale is 0");
  c.with("f32[B,S,16] k", "f32[1,S,16] k").declines("broadcast along the batch");
  c.with("f32[", "f64[").declines("no CUDA kernel for f64");
}

TEST(UseMultiHeadAttention, DeclinesAScaleThatTheWeightsCannotHold) {
  const RuleCase c{"use-multi-head-attention", R"(
    g (f16[B,T,32] q, f16[B,S,32] k) => (y) {
      w = f16[32,32]{...}  p = MatMul(q, w)
      y = ScaledAttention<heads=2, kv_heads=2, scale=1e30>(p, k, k)
    })"};
  c.declines("would overflow");
}

TEST(UseMultiHeadAttention, PadsTheKeysOnlyWhereTheBiasMayBeMisaligned) {
  const RuleCase c{"use-multi-head-attention", R"(
    g (f16[B,8,16] q, f16[B,5,16] k, f16[B,5,16] v, f16[B,1,8,5] bias) => (y) {
      y = ScaledAttention<heads=2, kv_heads=2, scale=0.5>(q, k, v, bias)
    })"};
  const char* as_it_is = "y = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.5>(q, k, v, _, _, bias)";
  c.with(",8,", ",7,").becomes(as_it_is);
  c.with(",5,", ",16,").with(",5]", ",16]").becomes(as_it_is);
  c.with(",8,", ",T,").with(",5,", ",T,").with(",5]", ",T]").becomes(as_it_is);
  c.with("scale=0.5", "scale=0.5, zero_undefined_rows=1").declines("wholly masked rows");
}

TEST(UseMultiHeadAttention, BoundsABiasOnlyIfItMayBeTooLow) {
  const RuleCase c{"use-multi-head-attention", R"(
    g (f32[B,T,16] x, bool[B,1,T,T] visible) => (y) {
      bias = Where(visible, 0.0, -1e9)
      y = ScaledAttention<heads=2, kv_heads=2, scale=0.5>(x, x, x, bias)
    })"};
  const auto on = [](std::string_view bias) {
    return format("  y = com.microsoft.MultiHeadAttention<num_heads=2, scale=0.5>(x, x, x, _, _, {})", bias);
  };
  c.becomes("bias = Where(visible, 0.0, -1e9)" + on("bias"));
  c.with("-1e9", "-inf.").becomes("bias = Where(visible, 0.0, -inf.)" + on("bias"));
  c.with("-1e9", "-3e38")
      .becomes(R"(
    bias = Where(visible, 0.0, -3e38)  half = Mul(bias, 0.5)  low = Add(half, -5e29)  bounded = Max(bias, low))" +
               on("bounded"));
}

TEST(UseCudaGroupNorm, DeclinesWhatTheKernelLacks) {
  const RuleCase c{"use-cuda-group-norm", R"(
    g (f32[N,12,H,W] x, f32[12] gain, f32[12] shift) => (y) {
      y = GroupNormalization<num_groups=4>(x, gain, shift)
    })"};
  c.declines("even number of channels");
  c.with("12", "4096").declines("at most 512");
  c.with("12", "16").with("H,W", "H").declines("rank 4");
  c.with("12", "16").with("f32", "bf16").declines("no CUDA kernel for bf16");
}

TEST(UseNhwcConv, DeclinesWhatTheKernelLacks) {
  const RuleCase c{"use-nhwc-conv", "g (f32[N,4,H] x) => (y) { w = f32[8,4,3]{...}  y = Conv(x, w) }"};
  c.declines("two spatial axes");
  c.with("4,H] x", "4,H,W] x, f32[8,4,3,3] given").with("Conv(x, w)", "Conv(x, given)").declines("not constant");
  c.with("4,H]", "4,H,W]").with("4,3]", "4,3,3]").with("f32", "f64").declines("no CUDA kernel for f64");
}

}  // namespace
}  // namespace cleave::testing
