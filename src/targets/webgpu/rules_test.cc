#include "rewrite/rewriter.h"
#include "targets/webgpu/webgpu.h"
#include "testing/rule_case.h"

namespace cleave::webgpu {
namespace {

using testing::RuleCase;

// The rules fire, and the answers are the same.
void expect_spelled(const Rules& rules, const std::string& graph) {
  SCOPED_TRACE(graph);
  const ParsedModel parsed = testing::parse(graph, 21);
  Model& model = *parsed.model;
  const std::string source = testing::to_onnx(*model.clone());
  Rewriter rewriter(model, {});
  rewriter.run(rules, Legality::kDecomposable);
  EXPECT_GT(rewriter.patch_count(), 0);
  EXPECT_EQ(testing::first_disagreement(model.graph(), source, testing::to_onnx(model)), "");
}

TEST(WebGpuSpellings, KeepTheAnswers) {
  for (const char* statements :
       {"y = LogSoftmax<axis=1>(x)", "y = Sign(x)", "y = Round(x)",
        "h = Mul(x, 4)  f = Floor(h)  g = Mul(f, 0.5)  y = Round(g)", "y = Selu<alpha=0.5, gamma=3.0>(x)",
        "y = Softsign(x)", "l = Log(x)  y = IsNaN(l)", "n = Neg(x)  y = Mean(x, n, x)",
        "y = SpaceToDepth<blocksize=2>(x)", "y = Trilu(x)", "y = ReduceLogSumExp<keepdims=0>(x, [1,3])",
        "y = Trilu<upper=0>(x, i64[]{-2})", "a = Less(x, 0.5)  b = Greater(x, -0.5)  y = Xor(a, b)",
        "a = Less(x, -0.5)  b = Greater(x, 0.5)  y = Or(a, b)",
        "s = Mul(x, 1e-4)  y = InstanceNormalization<epsilon=1e-8>(s, [1.0,2.0,3.0], [0.0,1.0,0.0])"})
    expect_spelled(spelling_rules(), format("g (f32[N,3,4,6] x) => (y) {{ {} }}", statements));
}

TEST(WebGpuSpellings, LeavesAnEpsilonThatTheShaderKeeps) {
  const RuleCase c{spelling_rules(),
                   "g (f32[N,1,4] x) => (y) { y = InstanceNormalization<epsilon=1e-6>(x, [2.0], [1.0]) }"};
  c.does_not_match();
  c.with("1e-6", "1e-5").does_not_match();
}

TEST(WebGpuSpellings, MirrorsSlicesThatStepBackwardsFromWithin) {
  for (const char* bounds : {"[-2], [-100], [1], [-1]", "[2], [0], [1], [-2]", "[-100], [-100], [1], [-1]",
                             "[1,-3], [3,-9223372036854775808], [0,1], [1,-3]"})
    expect_spelled(backward_slice_rules(), format("g (f32[4,N] x) => (y) {{ y = Slice(x, {}) }}", bounds));
  const RuleCase whole{backward_slice_rules(), "g (f32[4,N] x) => (y) { y = Slice(x, [-1], [-100], [1], [-1]) }"};
  whole.does_not_match();
  whole.with("[-1], [-100], [1]", "[3], [0], [0]").does_not_match();
}

TEST(WebGpuSpellings, LeavesInFloat64OnlyWhatTheProviderWouldGetWrong) {
  const RuleCase c{float64_rules(), "g (f32[4,N] x) => (y) { y = Slice(x, [-2], [-100], [1], [-1]) }"};
  c.becomes("wide = Cast<to=11>(x)  part = Slice(wide, [-2], [-100], [1], [-1])  y = Cast<to=1>(part)");
  c.with("[-2]", "[-1]").does_not_match();
  c.with("f32[4,N]", "i32[4,N]").does_not_match();
}

TEST(WebGpuGroupNorm, IsAnInstanceNormWhereEachChannelIsAGroup) {
  const RuleCase c{group_norm_rules(),
                   "g (f32[N,2,W] x) => (y) { y = GroupNormalization<num_groups=2>(x, [2.0,3.0], [1.0,0.0]) }"};
  c.becomes("y = InstanceNormalization(x, [2.0,3.0], [1.0,0.0])");
}

constexpr const char* kAttention = R"(
    g (f32[B,T,6] x, f32[B,L,6] c) => (y) {
      wq = f32[6,8]{...}  wkv = f32[6,16]{...}  b = f32[16]{...}
      q = MatMul(x, wq)  p = MatMul(c, wkv)  s = Add(p, b)
      k, v = Split<axis=2>(s, [8,8])
      y = neutral.ScaledAttention<heads=2, kv_heads=2, scale=0.3>(q, k, v)
    })";

TEST(WebGpuAttention, WidensHeadsOnlyWhereFlashAttentionMayBeChosen) {
  expect_spelled(head_rules(), kAttention);
  const RuleCase c{head_rules(), kAttention};
  c.with("f32[B,T,6] x", "f32[B,31,6] x").does_not_match();
  c.with("heads=2, kv_heads=2", "heads=4, kv_heads=4").does_not_match();
  c.with("f32[B,T,6] x, f32[B,L,6] c", "f32[B,4096,6] x, f32[B,4096,6] c").declines("two MatMuls are faster");
  c.with("=> (y)", "=> (y, v)").declines("other nodes read");
  c.with("q = MatMul(x, wq)", "m = MatMul(x, wq)  q = Relu(m)").declines("no projection");
}

TEST(WebGpuAttention, IsNoMultiHeadAttentionWhereThatWouldBeWrong) {
  RuleCase{attention_rules(), kAttention}.declines("flash attention");
  expect_spelled(concatenate({head_rules(), attention_rules()}), kAttention);
}

TEST(WebGpuAttention, StacksTheHeadsThatShareKeys) {
  expect_spelled(attention_rules(), R"(
      g (f32[B,T,24] q, f32[B,2,L,4] k, f32[B,2,L,4] v, f32[B,1,T,L] bias) => (y) {
        y = neutral.ScaledAttention<heads=6, kv_heads=2, scale=0.3>(q, k, v, bias)
      })");
}

TEST(WebGpuAttention, RecomputesALongPromptsResultThatABranchReads) {
  const ParsedModel parsed = testing::parse(R"(
      g (f32[1,T,24] x, f32[1,1,P,8] k, f32[1,1,P,8] v, i32[1] last, i32[] total, bool c) => (y, keys, values) {
        a, keys, values = com.microsoft.GroupQueryAttention<num_heads=1, kv_num_heads=1>(x, _, _, k, v, last, total)
        y = If<then_branch=() => (t) { t = Neg(a) }, else_branch=() => (e) { e = Abs(a) }>(c)
      })",
                                            21);
  Rewriter rewriter(*parsed.model, {});
  rewriter.run(long_prompt_rules(), Legality::kDecomposable);
  EXPECT_EQ(rewriter.patch_count(), 1);
}

TEST(WebGpuGates, ComeFromTwoProducts) {
  const std::string graph = R"(
      g (f32[B,T,6] x) => (y) {
        w = f32[6,16]{...}  b = f32[16]{...}
        p = MatMul(x, w)  s = Add(p, b)  first, second = Split<axis=2>(s, [8,8])  gate = Gelu(second)  y = Mul(first, gate)
      })";
  expect_spelled(gate_rules(), graph);
  RuleCase{gate_rules(), graph}.with("=> (y)", "=> (y, s)").declines("used outside");
}

}  // namespace
}  // namespace cleave::webgpu
