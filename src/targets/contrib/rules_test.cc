// A rule that is named here has the limits of the first target that uses it, which is cuda.
#include "targets/contrib/contrib.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(UseSkipLayerNorm, TakesInTheSumAndItsBias) {
  const RuleCase c{"use-skip-layer-norm", R"(
    g (f32[B,T,8] x, f32[B,T,8] skip) => (y) {
      bias = f32[8]{...}  gain = f32[8]{...}
      biased = Add(x, bias)  sum = Add(biased, skip)
      y = LayerNormalization<epsilon=1e-3>(sum, gain)
    })"};
  const std::string constants = "bias = f32[8]{...}  gain = f32[8]{...}  ";
  c.becomes(constants + "y = com.microsoft.SkipLayerNormalization<epsilon=1e-3>(x, skip, gain, _, bias)");
  c.with("LayerNormalization", "RMSNormalization")
      .becomes(constants + "y = com.microsoft.SkipSimplifiedLayerNormalization<epsilon=1e-3>(x, skip, gain, bias)");
  c.with("f32[B,T,8] skip", "f32[B,1,8] skip").declines("may broadcast");
  c.with("B,T,8", "T,8").declines("three axes");
  c.with("gain = f32[8]", "gain = f32[1]").declines("for each column");
}

TEST(UseSkipLayerNorm, AsksTheLimitsOfItsTarget) {
  const auto refuse = [](const Node& node) { return format("no {} here", node.op().name); };
  const RuleCase c{contrib::feed_forward_rules(refuse), R"(
    g (f32[B,T,8] x, f32[B,T,8] skip) => (y) {
      gain = f32[8]{...}  sum = Add(x, skip)  y = RMSNormalization(sum, gain)
    })"};
  c.declines("no SkipSimplifiedLayerNormalization here");
  c.declines("no SimplifiedLayerNormalization here");
}

TEST(UseSimplifiedLayerNorm, DeclinesOtherAxesAndTypes) {
  const RuleCase c{"use-simplified-layer-norm",
                   "g (f32[B,8,8] x) => (y) { gain = f32[8]{...}  y = RMSNormalization<axis=2>(x, gain) }"};
  c.with("axis=2", "axis=1").declines("last axis alone");
  c.with("axis=2", "stash_type=11").declines("not in f32");
  c.with("gain = f32", "gain = f16").declines("one entry of f32");
}

TEST(UseBiasSplitGelu, DeclinesOtherGates) {
  const RuleCase c{"use-bias-split-gelu", R"(
    g (f32[B,T,2560] x) => (y) {
      value, gate = Split<axis=2, num_outputs=2>(x)  open = Gelu(gate)  y = Mul(value, open)
    })"};
  c.with("2560", "2048").declines("a width of 2560");
  c.with("value, gate =", "gate, value =").declines("second half");
  c.with("Gelu(", "Gelu<approximate=\"tanh\">(").declines("exact Gelu");
}

TEST(UseRotaryEmbedding, NeedsTablesWhoseHalvesAreEqual) {
  const RuleCase c{"use-rotary-embedding", R"(
    g (f32[B,T,16] x, f32[1,T,4] half, f32[1,T,4] other) => (y) {
      angles = Concat<axis=2>(half, half)  cos = Cos(angles)  sin = Sin(angles)
      y = Rotary<heads=2>(x, cos, sin)
    })"};
  c.becomes(R"(
    angles = Concat<axis=2>(half, half)  cos = Cos(angles)  sin = Sin(angles)
    cos_half = Slice(cos, [0], [4], [2])  sin_half = Slice(sin, [0], [4], [2])
    cos_rows = Reshape(cos_half, [-1,4])  sin_rows = Reshape(sin_half, [-1,4])
    y = com.microsoft.RotaryEmbedding<num_heads=2>(x, [0], cos_rows, sin_rows))");
  c.with("(half, half)", "(half, other)").declines("may differ");
  c.with("f32[1,T,4]", "f32[1,1,4]").declines("no row for each token");
  c.with("f32[1,T,4]", "f32[C,T,4]").declines("may widen");
}

TEST(UseRotaryEmbedding, FollowsTheHalvesThroughATranspose) {
  const RuleCase c{"use-rotary-embedding", R"(
    g (f32[B,8,16] x, f32[1,4,8] half) => (y) {
      both = Concat<axis=1>(half, half)  table = Transpose<perm=[0,2,1]>(both)
      y = Rotary<heads=2>(x, table, table)
    })"};
  c.becomes(R"(
    both = Concat<axis=1>(half, half)  table = Transpose<perm=[0,2,1]>(both)
    cos_half = Slice(table, [0], [4], [2])  sin_half = Slice(table, [0], [4], [2])
    cos_rows = Reshape(cos_half, [-1,4])  sin_rows = Reshape(sin_half, [-1,4])
    y = com.microsoft.RotaryEmbedding<num_heads=2>(x, [0], cos_rows, sin_rows))");
  c.with("f32[1,4,8]", "f32[1,8,4]").with("axis=1", "axis=2").declines("may differ");
}

TEST(UseGroupQueryAttention, DeclinesWhatItCannotProve) {
  const RuleCase c{"use-group-query-attention", R"(
    g (f16[B,S,32] q, f16[B,1,S,16] k, f16[B,1,P,16] past, bool[B,1,1,1] keep) => (y) {
      all = Concat<axis=2>(past, k)
      y = ScaledAttention<heads=2, kv_heads=1, scale=0.25, fill=-49152.0>(q, all, all, _, keep)
    })"};
  c.with("f16", "f32").declines("only fp16");
  c.with("32] q", "40] q").with("16]", "20]").declines("multiple of 8");
  c.with("fill=-49152.0", "fill=-100.0").declines("does not hide them");
  c.with("scale=0.25", "scale=0.0").declines("not positive");
  c.with("f16[B,1,S,16] k", "f16[B,1,T,16] k").declines("one row for each query");
  c.with(",P,", ",7,").declines("fixed length of the past");
  c.with(", _, keep)", ")").does_not_match();
  c.with("32] q", "16] q").with("heads=2", "heads=1").with("(q, all, all", "(q, k, k").does_not_match();
}

TEST(UseMatMulNBits, DeclinesOtherWeights) {
  const RuleCase c{"use-matmul-nbits", R"(
    g (f32[M,48] x, i8[M,48] bytes) => (y) {
      codes = i8[48,8]{...}  scales = f32[2,8]{+...}
      w = DequantizeLinear<axis=0, block_size=24>(codes, scales)
      y = MatMul(x, w)
    })"};
  c.declines("no multiple of 16");
  c.with("f32[2,8]", "f32[48]").with(", block_size=24", "").declines("neither for whole columns");
  c.with("i8[48,8]", "i16[48,8]").declines("4 or 8 bits");
  c.with("y = MatMul(x", "floats = DequantizeLinear(bytes, f32[]{0.5})  y = MatMul(floats").declines("quantised too");
  c.with("MatMul(x", "Gemm<alpha=2.0>(x").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
