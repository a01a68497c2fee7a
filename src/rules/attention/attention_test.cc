#include <absl/strings/str_replace.h>

#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

RuleCase cross_attention() {
  return {"fuse-attention", R"(
    g (f32[B,S,12] q, f32[B,L,12] k, f32[B,L,6] v, f32[B,1,1,L] bias, bool[B,1,S,L] mask) => (y) {
      q4 = Reshape(q, [0,0,3,4])  qh = Transpose<perm=[0,2,1,3]>(q4)
      k4 = Reshape(k, [0,0,3,4])  kh = Transpose<perm=[0,2,3,1]>(k4)
      v4 = Reshape(v, [0,0,3,2])  vh = Transpose<perm=[0,2,1,3]>(v4)
      raw     = MatMul(qh, kh)
      scores  = Mul(raw, 0.5)
      weights = Softmax<axis=3>(scores)
      mixed   = MatMul(weights, vh)
      turned  = Transpose<perm=[0,2,1,3]>(mixed)
      y       = Reshape(turned, [0,0,6])
    })"};
}

RuleCase with_scores(std::string_view statements) {
  return cross_attention().with("scores  = Mul(raw, 0.5)", statements);
}

TEST(FuseAttention, TakesTheScaleFromAnywhere) {
  const char* fused = "y = ScaledAttention<heads=3, kv_heads=3, scale=0.5>(q, k, v)";
  cross_attention().becomes(fused);
  with_scores("scores = Div(raw, 2.0)").becomes(fused);
  with_scores("scores = raw")
      .with("raw     = MatMul(qh, kh)", "a = Mul(qh, 2.0)  b = Mul(kh, 0.25)  raw = MatMul(a, b)")
      .becomes(fused);
  with_scores("scores = raw").with("q4 = Reshape(q,", "small = Mul(q, 0.5)  q4 = Reshape(small,").becomes(fused);
}

TEST(FuseAttention, TakesAdditiveAndBooleanMasks) {
  with_scores("scores = Add(bias, raw)").becomes("y = ScaledAttention<heads=3, kv_heads=3>(q, k, v, bias)");
  with_scores("sum = Add(raw, bias)  scores = Mul(sum, 0.5)")
      .becomes("half = Mul(bias, 0.5)  y = ScaledAttention<heads=3, kv_heads=3, scale=0.5>(q, k, v, half)");
  with_scores("scores = Where(mask, raw, -10000.0)")
      .becomes("y = ScaledAttention<heads=3, kv_heads=3, fill=-10000.0>(q, k, v, _, mask)");
  with_scores("scores = Where(mask, raw, -3e38)")
      .becomes("y = ScaledAttention<heads=3, kv_heads=3, fill=-3e38>(q, k, v, _, mask)");
  with_scores("sum = Add(raw, bias)  scores = Where(mask, -3.0, sum)")
      .becomes("keep = Not(mask)  y = ScaledAttention<heads=3, kv_heads=3, fill=-3.0>(q, k, v, bias, keep)");
  with_scores("some = Where(mask, raw, -3e38)  scores = Add(some, bias)").becomes(R"(
      low = Where(mask, 0.0, -3e38)  both = Add(low, bias)
      y = ScaledAttention<heads=3, kv_heads=3>(q, k, v, both))");
  with_scores("some = Where(mask, raw, -3.0)  scores = Add(some, bias)").declines("another mask follows");
}

TEST(FuseAttention, DropsAMaskThatHidesNothing) {
  const std::string mask = R"(
      sizes = Shape(q)  count = Gather(sizes, 1)  positions = Range(0, count, 1)  rows = Unsqueeze(positions, [1])
      seen = GreaterOrEqual(rows, 0)  low = Where(seen, 0.0, -3.0))";
  const RuleCase c = with_scores(mask + "  scores = Add(raw, low)");
  c.becomes("y = ScaledAttention<heads=3, kv_heads=3>(q, k, v)");
  for (const auto& [from, to] : {std::pair{"(rows, 0)", "(rows, 1)"}, std::pair{"0.0, -3.0", "-3.0, 0.0"}}) {
    const std::string hiding = absl::StrReplaceAll(mask, {{from, to}});
    c.with(from, to).becomes(hiding + "  y = ScaledAttention<heads=3, kv_heads=3>(q, k, v, low)");
  }
}

TEST(FuseAttention, KeepsWhatFullyMaskedRowsGive) {
  // Inverted, so that the first key and some whole rows are hidden.
  const RuleCase c = with_scores("low = Where(mask, -inf., 0.0)  scores = Add(raw, low)");
  c.becomes("low = Where(mask, -inf., 0.0)  y = ScaledAttention<heads=3, kv_heads=3>(q, k, v, low)");
  c.with("mixed   = MatMul(weights,", "bad = IsNaN(weights)  safe = Where(bad, 0.0, weights)  mixed = MatMul(safe,")
      .becomes(
          "low = Where(mask, -inf., 0.0)  y = ScaledAttention<heads=3, kv_heads=3, zero_undefined_rows=1>(q, k, v, "
          "low)");
}

TEST(FuseAttention, LetsAFillReplaceTheMaskBeforeIt) {
  // As a sum the two would overflow to -inf, and a row that both hide would be NaN instead of uniform.
  with_scores("once = Where(mask, -3e38, raw)  scores = Where(mask, -2e38, once)").becomes(R"(
      first = Not(mask)  once = Where(first, 0.0, -3e38)  second = Not(mask)
      y = ScaledAttention<heads=3, kv_heads=3, fill=-2e38>(q, k, v, once, second))");
}

TEST(FuseAttention, SaysWhyItMisses) {
  const RuleCase c = cross_attention();
  c.with("Softmax<axis=3>", "Softmax<axis=2>").declines("not over the last axis");
  c.with("=> (y)", "=> (y, weights)").declines("used outside");
  c.with("=> (y)", "=> (y, raw)").declines("used outside");
  c.with("f32[", "f64[").declines("not f32");
  with_scores("scores = Tanh(raw)").declines("pass through Tanh");
  with_scores("scores = Mul(raw, bias)").declines("pass through Mul");
  with_scores("scores = Sub(bias, raw)").declines("does not add a mask");
  with_scores("scores = Add(raw, f32[2,1,1,1,1]{...})")
      .with("axis=3", "axis=4")
      .with("[0,2,1,3]>(mixed)", "[0,1,3,2,4]>(mixed)")
      .with("[0,0,6]", "[0,0,0,6]")
      .declines("the scores' rank");
}

TEST(FuseAttention, DoesNotLetAMaskAddHeads) {
  const RuleCase c{"fuse-attention", R"(
    g (f32[B,1,5,4] q, f32[B,1,4,6] k, f32[B,1,6,4] v, f32[H,5,6] bias) => (y) {
      raw = MatMul(q, k)  scores = Add(raw, bias)  weights = Softmax<axis=3>(scores)  y = MatMul(weights, v)
    })"};
  c.declines("more heads");
  c.with("[H,5,6]", "[1,3,5,6]").declines("more heads");
}

TEST(FuseAttention, DoesNotMistakeAnotherSplitOfTheHeads) {
  cross_attention()
      .with("Reshape(q, [0,0,3,4])  qh = Transpose<perm=[0,2,1,3]>",
            "Reshape(q, [0,0,4,3])  qh = Transpose<perm=[0,3,1,2]>")
      .becomes(R"(q4 = Reshape(q, [0,0,4,3])  qh = Transpose<perm=[0,3,1,2]>(q4)
                  y = ScaledAttention<heads=3, kv_heads=3, scale=0.5>(qh, k, v))");
}

TEST(FuseAttention, SeesThroughHeadsMergedIntoTheBatch) {
  const RuleCase c{"fuse-attention", R"(
    g (f32[2,5,8] q, f32[2,7,8] k) => (y) {
      q4 = Reshape(q, [2,5,2,4])  qt = Transpose<perm=[0,2,1,3]>(q4)  q3 = Reshape(qt, [4,5,4])
      k4 = Reshape(k, [2,7,2,4])  kt = Transpose<perm=[0,2,1,3]>(k4)  k3 = Reshape(kt, [4,7,4])
      turned  = Transpose<perm=[0,2,1]>(k3)
      raw     = MatMul(q3, turned)
      empty   = ConstantOfShape([4,5,7])
      nothing = Mul(empty, 0.0)
      scores  = Add(raw, nothing)
      weights = Softmax(scores)
      mixed   = MatMul(weights, k3)
      m4 = Reshape(mixed, [2,2,5,4])  mt = Transpose<perm=[0,2,1,3]>(m4)  y = Reshape(mt, [2,5,8])
    })"};
  c.becomes("y = ScaledAttention<heads=2, kv_heads=2>(q, k, k)");
  c.with("Add(raw, nothing)", "Add(raw, f32[4,5,7]{...})")
      .becomes("m = Reshape(f32[4,5,7]{...}, [2,2,5,7])  y = ScaledAttention<heads=2, kv_heads=2>(q, k, k, m)");
}

TEST(FuseAttention, FindsGroupedQueriesOverACache) {
  const RuleCase c{"fuse-attention", R"(
    g (f32[B,6,S,4] q, f32[B,2,L,4] k) => (y) {
      k5 = Unsqueeze(k, [2])
      wide = Expand(k5, [1,1,3,1,1])
      all = Reshape(wide, [0,6,-1,4])
      turned = Transpose<perm=[0,1,3,2]>(all)
      scores = MatMul(q, turned)
      weights = Softmax(scores)
      y = MatMul(weights, all)
    })"};
  const char* heads_first = "a4 = Reshape(a, [0,0,6,4])  y = Transpose<perm=[0,2,1,3]>(a4)";
  c.becomes(format("a = ScaledAttention<heads=6, kv_heads=2>(q, k, k)  {}", heads_first));
  // Tiled, not repeated: head 1 reads key 1, so the heads are not grouped.
  c.with("Unsqueeze(k, [2])", "Unsqueeze(k, [1])")
      .with("[1,1,3,1,1]", "[1,3,1,1,1]")
      .becomes(format(R"(
      k5 = Unsqueeze(k, [1])  wide = Expand(k5, [1,3,1,1,1])  all = Reshape(wide, [0,6,-1,4])
      a = ScaledAttention<heads=6, kv_heads=6>(q, all, all)  {})",
                      heads_first));
}

TEST(FuseAttention, TakesChannelsThatComeBeforeTheTokens) {
  const RuleCase c{"put-attention-weights-first", R"(
    g (f32[B,2,4,T] q, f32[B,2,4,T] k, f32[B,2,6,T] v) => (y) {
      rows = Transpose<perm=[0,1,3,2]>(q)  scores = MatMul(rows, k)
      weights = Softmax<axis=3>(scores)  turned = Transpose<perm=[0,1,3,2]>(weights)
      y = MatMul(v, turned)
    })"};
  c.becomes(R"(rows = Transpose<perm=[0,1,3,2]>(q)  scores = MatMul(rows, k)  weights = Softmax<axis=3>(scores)
               values = Transpose<perm=[0,1,3,2]>(v)  mixed = MatMul(weights, values)
               y = Transpose<perm=[0,1,3,2]>(mixed))");
  c.with("Softmax<axis=3>", "Softmax<axis=2>").does_not_match();
  c.with("turned = Transpose<perm=[0,1,3,2]>", "turned = Transpose<perm=[0,1,2,3]>").does_not_match();
  c.with("=> (y)", "=> (y, weights)").declines("used outside");
  c.with("[B,2,6,T]", "[B,2,600,T]").declines("cost more");
}

TEST(FuseRotary, NeedsTheHalvesSwappedAndSharedTables) {
  const RuleCase c{"fuse-rotary", R"(
    g (f32[B,T,12] p, f32[1,1,T,4] cos, f32[1,1,T,4] sin) => (y) {
      p4 = Reshape(p, [0,0,3,4])
      x = Transpose<perm=[0,2,1,3]>(p4)
      low = Slice(x, [0], [2], [3])
      high = Slice(x, [2], [4], [3])
      minus = Neg(high)
      turned = Concat<axis=3>(minus, low)
      a = Mul(cos, x)
      b = Mul(turned, sin)
      y = Add(a, b)
    })"};
  c.becomes(R"(c = Reshape(cos, [1,-1,4])  s = Reshape(sin, [1,-1,4])  r = Rotary<heads=3>(p, c, s)
               r4 = Reshape(r, [0,0,3,4])  y = Transpose<perm=[0,2,1,3]>(r4))");
  c.with("Neg(high)", "Neg(low)").with("(minus, low)", "(minus, high)").declines("does not swap");
  c.with("[0], [2], [3]", "[1], [3], [3]").declines("does not swap");
  c.with("f32[1,1,T,4] sin", "f32[1,3,T,4] sin").declines("differ between heads");
  c.with("=> (y)", "=> (y, turned)").declines("used outside");
}

TEST(StandardRotary, NeedsTablesWithEqualHalves) {
  const RuleCase c = RuleCase("write-standard-rotary", R"(
    g (f32[B,T,8] x, f32[B,T,2] angles) => (y) {
      both = Concat<axis=2>(angles, angles)  cos = Cos(both)  sin = Sin(both)
      y = Rotary<heads=2>(x, cos, sin)
    })")
                         .at_opset(23);
  const std::string halves = R"(both = Concat<axis=2>(angles, angles)  cos = Cos(both)  sin = Sin(both)
      c = Slice(cos, [0], [2], [2])  s = Slice(sin, [0], [2], [2]))";
  c.becomes(halves + "y = RotaryEmbedding<num_heads=2>(x, c, s)");
  c.with("[B,T,8]", "[B,2,T,4]").with("[B,T,2]", "[1,T,2]").becomes(halves + R"(
      b1 = Shape<end=1>(x)  shape1 = Concat<axis=0>(b1, [1,1])  wide_c = Expand(c, shape1)
      b2 = Shape<end=1>(x)  shape2 = Concat<axis=0>(b2, [1,1])  wide_s = Expand(s, shape2)
      y = RotaryEmbedding<num_heads=2>(x, wide_c, wide_s))");
  c.with("both = Concat<axis=2>(angles,", "other = Neg(angles)  both = Concat<axis=2>(other,").declines("halves");
  c.with("[B,T,2]", "[B,1,2]").declines("row for each token");
  c.at_opset(22).declines("has no RotaryEmbedding");
}

TEST(PackProjections, PacksThoseThatReadOneTensor) {
  const RuleCase c{"pack-projections", R"(
    g (f32[B,T,5] x, f32[B,S,5] other) => (y) {
      plain = MatMul(x, f32[5,8]{...})
      q = Add(plain, f32[8]{...})
      k = MatMul(x, f32[5,4]{...})
      v = MatMul(x, f32[5,6]{...})
      y = ScaledAttention<heads=4, kv_heads=2, scale=0.05>(q, k, v)
    })"};
  c.becomes(R"(all = MatMul(x, f32[5,18]{...})  sum = Add(all, f32[18]{...})  q, k, v = Split<axis=2>(sum, [8,4,6])
               y = ScaledAttention<heads=4, kv_heads=2, scale=0.05>(q, k, v))");
  c.with("plain = MatMul(x", "plain = MatMul(other").becomes(R"(
      plain = MatMul(other, f32[5,8]{...})  q = Add(plain, f32[8]{...})
      both = MatMul(x, f32[5,10]{...})  k, v = Split<axis=2>(both, [4,6])
      y = ScaledAttention<heads=4, kv_heads=2, scale=0.05>(q, k, v))");
  c.with("k = MatMul(x", "k = MatMul(other").does_not_match();
}

TEST(StandardAttention, IsReadWithItsCacheAndCausalMask) {
  const RuleCase c{"read-standard-attention", R"(
    g (f32[B,S,8] q, f32[B,S,4] k, f32[B,1,P,4] past) => (y, keys, values) {
      y, keys, values = Attention<q_num_heads=2, kv_num_heads=1, is_causal=0>(q, k, k, _, past, past)
    })"};
  c.at_opset(23).declines("has no ScaledAttention");
  c.with("is_causal=0", "softcap=30.0").declines("soft cap");
}

TEST(StandardAttention, IsWrittenWhereItMeansTheSame) {
  const RuleCase c = RuleCase("write-standard-attention", R"(
    g (f32[2,5,8] q, f32[2,7,4] k, bool[2,1,5,7] mask) => (y) {
      bias = Where(mask, 0.0, -inf.)
      y = ScaledAttention<heads=2, kv_heads=1, scale=0.3, zero_undefined_rows=1>(q, k, k, bias)
    })")
                         .at_opset(23);
  c.becomes("y = Attention<q_num_heads=2, kv_num_heads=1, scale=0.3>(q, k, k, mask)");
  c.with("-inf.", "-3e38").declines("fully masked rows");
  c.with("bool[2,1,5,7]", "bool[2,1,1,7]").declines("a row for each query");
  c.at_opset(22).declines("has no Attention");
  c.with("[2,", "[B,").declines("may be empty");
}

TEST(ReorderEinsums, ContractsTheCheapPairFirst) {
  const RuleCase c{"reorder-einsums", R"(
    g (f32[B,2,16,N] q, f32[N,3,16] table, f32[B,16,3] v) => (y) {
      lambdas = Einsum<equation="nmk,bvm->bnkv">(table, v)
      y = Einsum<equation="bhkn,bnkv->bhvn">(q, lambdas)
    })"};
  c.becomes(R"(t = Einsum<equation="bhkn,nak->bhna">(q, table)  y = Einsum<equation="bva,bhna->bhvn">(v, t))");
  c.with("[N,3,16]", "[N,40,16]").with("[B,16,3]", "[B,16,40]").with("[B,2,", "[B,30,").declines("much cheaper");
  c.with("=> (y)", "=> (y, lambdas)").does_not_match();
}

TEST(FuseAttention, TakesAMaskThatIsAddedBetweenReshapes) {
  const RuleCase c{"fuse-attention", R"(
    g (f32[6,3,5,4] q, f32[6,3,4,5] k, f32[6,3,5,4] v, f32[1,2,1,5,5] mask) => (y) {
      raw = MatMul(q, k)  wide = Reshape(raw, [3,2,3,5,5])  masked = Add(wide, mask)
      scores = Reshape(masked, [6,3,5,5])  weights = Softmax<axis=3>(scores)  y = MatMul(weights, v)
    })"};
  c.with("[3,2,3,5,5]", "[3,2,3,25,1]").with("[1,2,1,5,5]", "[1,2,1,25,1]").does_not_match();
  c.with("=> (y)", "=> (y, masked)").declines("used outside");
}

// As in BLOOM and DeBERTa.
TEST(FuseAttention, FollowsHeadsThatAreTakenFromTheBatchForTheSoftmax) {
  const RuleCase c{"fuse-attention", R"(
    g (f32[6,5,4] q, f32[6,7,4] k, f32[6,7,4] v, f32[6,1,7] slopes, bool[2,1,5,7] seen) => (y) {
      turned = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, turned)  sloped = Add(s, slopes)
      apart = Reshape(sloped, [2,3,5,7])  masked = Where(seen, apart, -1e9)  p = Softmax<axis=3>(masked)
      merged = Reshape(p, [6,5,7])  y = MatMul(merged, v)
    })"};
  c.becomes(R"(
    bias = Reshape(slopes, [2,3,1,7])  q4 = Reshape(q, [2,3,5,4])  k4 = Reshape(k, [2,3,7,4])  v4 = Reshape(v, [2,3,7,4])
    a = ScaledAttention<fill=-1e9, heads=3, kv_heads=3>(q4, k4, v4, bias, seen)
    four = Reshape(a, [0,0,3,4])  heads = Transpose<perm=[0,2,1,3]>(four)  y = Reshape(heads, [6,5,4]))");
  c.with("=> (y)", "=> (y, p)").declines("used outside");
  c.with("f32[6,7,4] v", "f32[1,7,4] v").declines("broadcast along the batch or the heads");
  c.with("f32[6,5,4] q, f32[6,7,4] k", "f32[1,5,4] q, f32[1,7,4] k").declines("widens the scores");
  c.with("[2,3,5,7]", "[1,6,5,7]")
      .with("[6,5,7]", "[12,5,7]")
      .with("f32[6,7,4] v", "f32[12,7,4] v")
      .declines("broadcast");
}

TEST(FuseAttention, TakesWindowsAsBatch) {
  const RuleCase c{"fuse-attention", R"(
    g (f32[2,3,2,5,4] q, f32[2,3,2,5,4] k, f32[2,3,2,5,4] v, f32[1,1,2,5,5] bias) => (y) {
      turned = Transpose<perm=[0,1,2,4,3]>(k)  s = MatMul(q, turned)  biased = Add(s, bias)
      p = Softmax<axis=4>(biased)  y = MatMul(p, v)
    })"};
  c.becomes(R"(
    q4 = Reshape(q, [6,2,5,4])  k4 = Reshape(k, [6,2,5,4])  v4 = Reshape(v, [6,2,5,4])  bias4 = Reshape(bias, [1,2,5,5])
    a = ScaledAttention<heads=2, kv_heads=2>(q4, k4, v4, bias4)
    four = Reshape(a, [0,0,2,4])  heads = Transpose<perm=[0,2,1,3]>(four)  y = Reshape(heads, [2,3,2,5,4]))");
  c.with("[1,1,2,5,5]", "[1,3,2,5,5]").declines("only one of the batch and the windows");
  c.with("[1,1,2,5,5]", "[3,1,5,5]").declines("only one of the batch and the windows");
  c.with("f32[2,3,2,5,4] v", "f32[2,1,2,5,4] v").declines("broadcast along the batch or the windows");
}

TEST(FuseAttention, TakesHeadsWhoseTokensComeFirst) {
  RuleCase{"fuse-attention", R"(
    g (f32[T,B,8] x) => (y) {
      four = Reshape(x, [0,0,2,4])  heads = Transpose<perm=[1,2,0,3]>(four)  turned = Transpose<perm=[1,2,3,0]>(four)
      s = MatMul(heads, turned)  p = Softmax<axis=3>(s)  y = MatMul(p, heads)
    })"}
      .becomes(R"(
    q = Transpose<perm=[1,0,2]>(x)  k = Transpose<perm=[1,0,2]>(x)  v = Transpose<perm=[1,0,2]>(x)
    a = ScaledAttention<heads=2, kv_heads=2>(q, k, v)  four = Reshape(a, [0,0,2,4])  y = Transpose<perm=[0,2,1,3]>(four))");
}

}  // namespace
}  // namespace cleave::testing
