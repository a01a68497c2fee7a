#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(SplitPackedHeads, CutsTheProjectionFirst) {
  const RuleCase c{"split-packed-heads", R"(
    g (f32[B,T,16] x) => (y) {
      five = Reshape(x, [0,0,2,2,4])  packed = Transpose<perm=[2,0,3,1,4]>(five)
      q = Gather(packed, i64{0})  k = Gather(packed, i64{1})  turned = Transpose<perm=[0,1,3,2]>(k)  y = MatMul(q, turned)
    })"};
  c.becomes(R"(
    a, b = Split<axis=2>(x, [8,8])
    a4 = Reshape(a, [0,0,2,4])  q = Transpose<perm=[0,2,1,3]>(a4)
    b4 = Reshape(b, [0,0,2,4])  k = Transpose<perm=[0,2,1,3]>(b4)
    turned = Transpose<perm=[0,1,3,2]>(k)  y = MatMul(q, turned))");
  c.with("=> (y)", "=> (y, packed)").does_not_match();
  c.with("y = MatMul(q, turned)", "y = Add(q, k)").with("turned = Transpose<perm=[0,1,3,2]>(k)", "").does_not_match();
}

// The keys' own Transpose has drawn their Slice before the common one.
TEST(SplitPackedHeads, TakesPartsThatAreCutAtDifferentSteps) {
  RuleCase{"split-packed-heads", R"(
    g (f32[B,T,16] x) => (y) {
      five = Reshape(x, [0,0,2,2,4])  packed = Transpose<perm=[2,0,3,1,4]>(five)  q = Gather(packed, i64{0})
      k = Gather<axis=2>(five, i64{1})  turned = Transpose<perm=[0,2,3,1]>(k)  y = MatMul(q, turned)
    })"}
      .becomes(R"(
    a = Slice(x, [0], [8], [2])  a4 = Reshape(a, [0,0,2,4])  q = Transpose<perm=[0,2,1,3]>(a4)
    b = Slice(x, [8], [16], [2])  k = Reshape(b, [0,0,2,4])  turned = Transpose<perm=[0,2,3,1]>(k)  y = MatMul(q, turned))");
}

TEST(SplitPackedHeads, TakesTheMovesOfMultiheadAttention) {
  RuleCase{"split-packed-heads", R"(
    g (f32[T,B,8] x) => (y) {
      five = Reshape(x, [0,0,2,4])  wide = Unsqueeze(five, [0])  moved = Transpose<perm=[3,1,2,0,4]>(wide)
      packed = Squeeze(moved, [3])  q = Gather(packed, i64{0})  k = Gather(packed, i64{1})
      turned = Transpose<perm=[0,2,1]>(k)  y = MatMul(q, turned)
    })"}
      .becomes("q, k = Split<axis=2>(x, [4,4])  turned = Transpose<perm=[0,2,1]>(k)  y = MatMul(q, turned)");
}

// Each head has two columns of queries, two of keys and three of values.
TEST(SplitPackedHeads, ReordersTheWeightsOfPartsThatAlternate) {
  const RuleCase c{"split-packed-heads", R"(
    g (f32[B,T,5] x) => (y, v) {
      product = MatMul(x, f32[5,21]{...})  sum = Add(product, f32[21]{...})  packed = Reshape(sum, [0,0,3,7])
      q, k, v = Split<axis=3>(packed, [2,2,3])  turned = Transpose<perm=[0,1,3,2]>(k)  y = MatMul(q, turned)
    })"};
  c.becomes(R"(
    product = MatMul(x, f32[5,21]{...})  sum = Add(product, f32[21]{...})  a, b, c = Split<axis=2>(sum, [6,6,9])
    q = Reshape(a, [0,0,3,2])  k = Reshape(b, [0,0,3,2])  v = Reshape(c, [0,0,3,3])
    turned = Transpose<perm=[0,1,3,2]>(k)  y = MatMul(q, turned))");
  c.with("=> (y, v)", "=> (y, v, sum)").declines("used outside");
  c.with("Add(product, f32[21]{...})", "Relu(product)").declines("no plain weights");
}

TEST(SplitPackedHeads, LeavesTheHalvesOfARotation) {
  RuleCase{"split-packed-heads", R"(
    g (f32[B,T,8] x, f32[B,2,4,T] k) => (y) {
      four = Reshape(x, [0,0,2,4])  heads = Transpose<perm=[0,2,1,3]>(four)  first, second = Split<axis=3>(heads, [2,2])
      negated = Neg(second)  q = Concat<axis=3>(negated, first)  y = MatMul(q, k)
    })"}
      .does_not_match();
}

}  // namespace
}  // namespace cleave::testing
