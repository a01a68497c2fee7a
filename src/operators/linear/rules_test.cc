#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(LowerMatMul, PacksAConstantMatrix) {
  const RuleCase c{"lower-matmul", "g (f32[B,T,5] x, f32[5,20] w) => (y) { y = MatMul(x, f32[5,20]{...}) }"};
  c.becomes("y = ai.cleave.Linear<channels=20>(x, f32[2,5,16]{...})");
  c.with("[B,T,5]", "[5]").becomes("y = ai.cleave.Linear<channels=20>(x, f32[2,5,16]{...})");
  c.with("f32[5,20]{...}", "w").does_not_match();
  c.with("f32[5,20]{...}", "f32[5]{...}").declines("not a matrix");
  c.with("f32[5,20]{...}", "f32[1,5,20]{...}").declines("not a matrix");
  c.with("f32", "f64").declines("no kernel for f64");
}

TEST(LowerMatMul, PacksTheTransposeOfAConstant) {
  const RuleCase c{"lower-matmul",
                   "g (f32[B,T,5] x) => (y) { w = Transpose<perm=[1,0]>(f32[20,5]{...})  y = MatMul(x, w) }"};
  c.becomes("y = ai.cleave.Linear<channels=20>(x, f32[2,5,16]{...})");
  c.with("[1,0]>(f32[20,5]", "[0,2,1]>(f32[1,20,5]").does_not_match();
}

TEST(LowerGemm, PacksEitherOrientation) {
  const RuleCase c{"lower-gemm, fuse-bias",
                   "g (f32[7,7] x) => (y) { y = Gemm<transB=1>(x, f32[7,7]{...}, f32[7]{...}) }"};
  c.becomes("y = ai.cleave.Linear<channels=7>(x, f32[1,7,16]{...}, f32[7]{...})");
  c.with("transB=1", "transB=0").becomes("y = ai.cleave.Linear<channels=7>(x, f32[1,7,16]{...}, f32[7]{...})");
  c.with("f32[7]{", "f32[7,1]{")
      .becomes("p = ai.cleave.Linear<channels=7>(x, f32[1,7,16]{...})  y = Add(p, f32[7,1]{...})");
  c.with("transB", "transA").declines("transposed");
  c.with("transB=1", "alpha=2.0").declines("must be 1");
  c.with("transB=1", "beta=2.0").declines("must be 1");
}

TEST(FuseGate, JoinsTwoProductsOfOneInput) {
  const RuleCase c{"fuse-gate", R"(
    g (f32[T,5] x, f32[T,5] other) => (y) {
      gate = ai.cleave.Linear<channels=20, activation="swish", activation_alpha=1.0>(x, f32[2,5,16]{...})
      up   = ai.cleave.Linear<channels=20>(x, f32[2,5,16]{...}, f32[20]{...})
      y    = Mul(gate, up)
    })"};
  const std::string_view fused = R"(y = ai.cleave.Linear<channels=20, activation="swish", activation_alpha=1.0>(
                                        x, f32[2,5,16]{...}, f32[20]{...}, _, f32[2,5,16]{...}))";
  c.becomes(fused);
  c.with("gate, up", "up, gate").becomes(fused);
  c.with("20>(x", "20>(other").declines("different inputs");
  c.with("20>(x, f32[2,5,16]{...}, f32[20]{...})", "1>(x, f32[1,5,16]{...})").declines("different widths");
  c.with("20>(x", R"(20, activation="relu">(x)").declines("more than a bias");
  c.with("=> (y)", "=> (y, up)").declines("used outside");
}

TEST(FuseGate, JoinsTheHalvesOfOneProduct) {
  const RuleCase c{"fuse-gate", R"(
    g (f32[B,40,5] x) => (y) {
      both = ai.cleave.Linear<channels=40>(x, f32[3,5,16]{...}, f32[40]{...})
      value, gate = Split<axis=2>(both, [20,20])
      open = Gelu(gate)
      y    = Mul(value, open)
    })"};
  const std::string_view split = "value, gate = Split<axis=2>(both, [20,20])";
  const std::string_view fused = R"(y = ai.cleave.Linear<channels=20, activation="gelu">(
                                        x, f32[2,5,16]{...}, f32[20]{...}, _, f32[2,5,16]{...}, f32[20]{...}))";
  c.becomes(fused);
  c.with("value, gate =", "gate, value =").becomes(fused);
  c.with(split, "value = Slice(both, [0], [20], [-1])  gate = Slice(both, [-20], [99], [2])").becomes(fused);
  c.with(split, "value = Slice(both, [0], [40], [2], [2])  gate = Slice(both, [1], [40], [2], [2])").does_not_match();
  c.with("axis=2", "axis=1").does_not_match();
  c.with("=> (y)", "=> (y, gate)").declines("used outside");
}

TEST(FoldTransposeIntoLinear, ReordersTheRowsOfEachPanel) {
  const RuleCase c{"fold-transpose-into-linear", R"(
    g (f32[N,2,3,4] x, f32[N,20] r) => (y) {
      image = Transpose<perm=[0,3,1,2]>(x)
      rows  = Flatten(image)
      y     = ai.cleave.Linear<channels=20, activation="relu">(rows, f32[2,24,16]{...}, f32[20]{...}, r)
    })"};
  c.becomes(R"(rows = Flatten(x)
               y = ai.cleave.Linear<channels=20, activation="relu">(rows, f32[2,24,16]{...}, f32[20]{...}, r))");
  c.with(", r)\n", ", r, f32[2,24,16]{...})\n").does_not_match();
  c.with("=> (y)", "=> (y, image)").declines("read elsewhere");
}

}  // namespace
}  // namespace cleave::testing
