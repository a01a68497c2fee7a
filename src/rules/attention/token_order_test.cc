#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(UnflattenGemm, TakesOnlyAProductAndABiasBetweenReshapesOfRows) {
  const RuleCase c{"unflatten-gemm", R"(
    g (f32[3,B,4] x) => (y) {
      rows = Reshape(x, [-1,4])  product = Gemm<transB=1>(rows, f32[6,4]{...}, f32[6]{...})  y = Reshape(product, [3,-1,6])
    })"};
  c.becomes("product = MatMul(x, f32[4,6]{...})  y = Add(product, f32[6]{...})");
  c.with("<transB=1>(rows, f32[6,4]{...}, f32[6]{...})", "(rows, f32[4,6]{...})")
      .becomes("y = MatMul(x, f32[4,6]{...})");
  c.with("[3,-1,6]", "[-1,3,6]").does_not_match();
  c.with("transB=1", "transB=1, alpha=2.0").declines("more than a product and a bias");
  c.with("transB=1", "transB=1, beta=2.0").declines("more than a product and a bias");
  c.with("=> (y)", "=> (y, product)").declines("used outside");
}

TEST(TransposeBeforeProjection, TakesOneTransposeForAllTheParts) {
  const RuleCase c{"transpose-before-projection", R"(
    g (f32[T,B,4] x) => (q, k) {
      product = MatMul(x, f32[4,6]{...})  sum = Add(f32[6]{...}, product)  a, b = Split<axis=2>(sum, [2,4])
      q = Transpose<perm=[1,0,2]>(a)  k = Transpose<perm=[1,0,2]>(b)
    })"};
  c.becomes(R"(
    t = Transpose<perm=[1,0,2]>(x)  product = MatMul(t, f32[4,6]{...})  sum = Add(f32[6]{...}, product)
    q, k = Split<axis=2>(sum, [2,4]))");
  c.with("=> (q, k)", "=> (q, k, b)").declines("another order");
  c.with("k = Transpose<perm=[1,0,2]>", "k = Transpose<perm=[0,2,1]>").declines("another order");
  c.with("=> (q, k)", "=> (q, k, sum)").declines("used outside");
  c.with("axis=2>(sum, [2,4])", "axis=0, num_outputs=2>(sum)").does_not_match();
}

TEST(TransposeBeforeProjection, MovesASingleTransposeOnlyToMeetAnother) {
  const RuleCase c{"transpose-before-projection,merge-transposes", R"(
    g (f32[B,T,4] x) => (y) {
      t = Transpose<perm=[1,0,2]>(x)  product = MatMul(t, f32[4,6]{...})  y = Transpose<perm=[1,0,2]>(product)
    })"};
  c.becomes("y = MatMul(x, f32[4,6]{...})");
  c.with("Transpose<perm=[1,0,2]>(x)", "Neg(x)").does_not_match();
  c.with("y = Transpose<perm=[1,0,2]>", "y = Transpose<perm=[0,2,1]>").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
