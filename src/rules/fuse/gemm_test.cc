#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseGemm, TakesMatricesOfFloats) {
  const RuleCase c{"fuse-gemm-bias, fuse-gemm-transpose", R"(
    g (f32[4,4] a, f32[4,4] b, f32[4] c) => (y) { t = Transpose<perm=[1,0]>(b)  p = MatMul(a, t)  y = Add(c, p) })"};
  c.becomes("y = Gemm<transB=1>(a, b, c)");
  c.with("MatMul", "Gemm<transB=1, beta=3.0>").becomes("y = Gemm(a, b, c)");
  c.with("f32[4] c", "f32[2,1,4] c").becomes("p = Gemm<transB=1>(a, b)  y = Add(c, p)");
  c.with("=> (y)", "=> (y, p)").becomes("p = Gemm<transB=1>(a, b)  y = Add(c, p)");
  c.with("[1,0]", "[0,1]").becomes("t = Transpose<perm=[0,1]>(b)  y = Gemm(a, t, c)");
  c.with("f32[4,4] a", "f32[2,4,4] a").does_not_match();
  c.with("f32[4,4] a", "f32[4] a").does_not_match();
  c.with("f32", "i32").declines("no Gemm for i32");
  c.with("Transpose<perm=[1,0]>(b)", "DequantizeLinear(i8[4,4]{...}, 0.5)").declines("quantised");
}

TEST(FuseGemmOfStack, AddsNoReshape) {
  const RuleCase c{"fuse-gemm-of-stack", R"(
    g (f32[1,3,2,2] x, f32[1,3,6] z) => (y) {
      rows = Reshape(x, [0,3,4])
      p    = MatMul(rows, f32[4,6]{...})
      s    = Add(p, f32[6]{...})
      y    = Add(z, s)
    })"};
  const std::string gemm = "rows = Reshape(x, [3,4])  s = Gemm(rows, f32[4,6]{...}, f32[6]{...})  ";
  c.becomes(gemm + "y = Add(z, s)");
  c.with("Add(z, s)", "Reshape(s, [0,0,2,3])").becomes(gemm + "y = Reshape(s, [1,3,2,3])");
  c.with("[1,3,", "[N,3,").declines("another Reshape");
  c.with("f32[1,3,6]", "f32[3,6]").declines("another Reshape");
  c.with("f32[6]{", "f32[3,1]{").declines("not a bias");
}

}  // namespace
}  // namespace cleave::testing
