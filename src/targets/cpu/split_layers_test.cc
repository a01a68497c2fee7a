#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(SplitLayer, GivesEachPartALinear) {
  const RuleCase c{"split-layer", R"(
    g (f32[N,50,6] x, f32[N,50,72] other) => (a, b) {
      whole = ai.cleave.Linear<channels=72, activation="relu">(x, f32[5,6,16]{...}, f32[72]{...})
      a, b  = Split<axis=2>(whole, [33,39])
    })"};
  const std::string first =
      R"(a = ai.cleave.Linear<channels=33, activation="relu">(x, f32[3,6,16]{...}, f32[33]{...}))";
  const std::string both =
      first + R"(  b = ai.cleave.Linear<channels=39, activation="relu">(x, f32[3,6,16]{...}, f32[39]{...}))";
  c.becomes(both);
  const RuleCase slices = c.with("a, b  = Split<axis=2>(whole, [33,39])",
                                 "a = Slice(whole, [0], [33], [2])  b = Slice(whole, [-39], [99], [2])");
  slices.becomes(both);
  slices.with("[-39]", "[-40]").declines("overlap");
  c.with("=> (a, b)", "=> (a)").becomes(first);
  c.with("=> (a, b)", "=> (a, b, whole)").declines("not only read in fixed parts");
  c.with("f32[72]{...}", "f32[72]{...}, other").declines("more than constant weights");
  c.with("[33,39]", "[16,56]").declines("fewer than 32");
  c.with("N,50", "N,T").declines("too few rows");
  c.with(",6] x", ",80] x").with("[5,6,16]", "[5,80,16]").declines("cost more");
  c.with("axis=2>(whole, [33,39]", "axis=1>(whole, [20,30]").does_not_match();
}

TEST(SplitLayer, PassesThroughDepthwiseConvolutions) {
  const RuleCase c{"split-layer", R"(
    g (f32[N,H,W,3] x) => (a, b) {
      wide  = ai.cleave.Convolution<channels=72, kernel_shape=[1,2]>(x, f32[5,1,2,3,16]{...})
      whole = ai.cleave.DepthwiseConvolution<kernel_shape=[2,1]>(wide, f32[2,1,72]{...}, f32[72]{...})
      a, b  = Split<axis=3>(whole, [40,32])
    })"};
  c.becomes(R"(
    wide_a = ai.cleave.Convolution<channels=40, kernel_shape=[1,2]>(x, f32[3,1,2,3,16]{...})
    a      = ai.cleave.DepthwiseConvolution<kernel_shape=[2,1]>(wide_a, f32[2,1,40]{...}, f32[40]{...})
    wide_b = ai.cleave.Convolution<channels=32, kernel_shape=[1,2]>(x, f32[2,1,2,3,16]{...})
    b      = ai.cleave.DepthwiseConvolution<kernel_shape=[2,1]>(wide_b, f32[2,1,32]{...}, f32[32]{...}))");
  c.with("=> (a, b)", "=> (a, b, wide)").declines("used outside");
  c.with("kernel_shape=[2,1]", "kernel_shape=[2,1], strides=[2,2]").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
