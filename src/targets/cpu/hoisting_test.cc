#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(ConvolveBeforeUpsampling, TakesNearestAndLinearResizes) {
  const RuleCase c{"convolve-before-upsampling", R"(
    g (f32[N,4,H,W] x) => (y) {
      large = Resize<mode="nearest">(x, _, f32[4]{1,1,2,3})
      y     = Conv(large, f32[6,4,1,1]{...}, f32[6]{...})
    })"};
  const std::string moved = R"(small = Conv(x, f32[6,4,1,1]{...}, f32[6]{...})
                               y     = Resize<mode="nearest">(small, _, f32[4]{1,1,2,3}))";
  c.becomes(moved);
  c.with("nearest", "linear").becomes(replaced(moved, "nearest", "linear"));
  c.with(R"(mode="nearest")", R"(mode="linear", antialias=1)").declines("plain averages");
  c.with("{1,1,2,3}", "{1,1.1,2,3}").declines("mix the channels");
  c.with("{1,1,2,3}", "{1,1,0.5,1}").declines("does not enlarge");
  c.with("f32[6", "f32[9").declines("many more channels");
  c.with("=> (y)", "=> (y, large)").declines("used outside");
  c.with("[6,4,1,1]", "[6,4,1,3]").does_not_match();
  c.with("Conv(", "Conv<pads=[0,1,0,1]>(").does_not_match();
  c.with("Conv(", "Conv<strides=[2,2]>(").does_not_match();
}

TEST(ConvolveBeforeUpsampling, GivesTheResizeItsNewNumberOfChannels) {
  const RuleCase c{"convolve-before-upsampling", R"(
    g (f32[2,4,3,3] x) => (y) {
      large = Resize<mode="linear">(x, _, _, [2,4,7,8])
      y     = Conv(large, f32[6,4,1,1]{...})
    })"};
  c.becomes(R"(small = Conv(x, f32[6,4,1,1]{...})
               batch = Slice([2,4,7,8], [0], [1], [0])
               image = Slice([2,4,7,8], [2], [4], [0])
               sizes = Concat<axis=0>(batch, [6], image)
               y     = Resize<mode="linear">(small, _, _, sizes))");
  c.with("[2,4,3,3]", "[2,2,3,3]").declines("mix the channels");
  c.with("[2,4,7,8]", "[7,8]").with("<mode", "<axes=[-2,-1], mode").becomes(R"(
      small = Conv(x, f32[6,4,1,1]{...})
      y     = Resize<axes=[-2,-1], mode="linear">(small, _, _, [7,8]))");
  c.with("[2,4,7,8]", "[4,7,8]").with("<mode", "<axes=[-3,-2,-1], mode").declines("mix the channels");
}

TEST(ConvolveBeforeConcat, AddsUpThePartsIfThatMovesLess) {
  const RuleCase c{"convolve-before-concat", R"(
    g (f32[N,16,H,W] a, f32[N,32,H,W] b) => (y) {
      both = Concat<axis=1>(a, b)
      y    = Conv(both, f32[8,48,1,1]{...}, f32[8]{...})
    })"};
  c.becomes(R"(p = Conv(a, f32[8,16,1,1]{...})  q = Conv(b, f32[8,32,1,1]{...}, f32[8]{...})  y = Add(p, q))");
  c.with("f32[8", "f32[48").declines("cost more than the Concat");
  c.with("[N,32,H,W]", "[N,32,H,V]").declines("one size");
  c.with("[N,16,", "[N,3,").with(",48,", ",35,").declines("fewer than 16 channels");
  c.with("=> (y)", "=> (y, both)").declines("used outside");
  c.with("Conv(", "Conv<group=2>(").with(",48,", ",24,").does_not_match();
}

TEST(ConvolveBeforeConcat, CountsTheSumsOfAWindowByItsStride) {
  const RuleCase c{"convolve-before-concat", R"(
    g (f32[N,16,H,W] a, f32[N,16,H,W] b) => (y) {
      both = Concat<axis=1>(a, b)
      y    = Conv<pads=[1,0,1,2], strides=[2,2]>(both, f32[32,32,3,3]{...})
    })"};
  c.becomes(R"(p = Conv<pads=[1,0,1,2], strides=[2,2]>(a, f32[32,16,3,3]{...})
               q = Conv<pads=[1,0,1,2], strides=[2,2]>(b, f32[32,16,3,3]{...})
               y = Add(p, q))");
  c.with("[2,2]", "[1,1]").declines("cost more than the Concat");
}

TEST(ConvolveBeforeConcat, LetsAnUpsampledPartStaySmall) {
  const RuleCase c{"convolve-before-concat,convolve-before-upsampling", R"(
    g (f32[1,16,4,6] a, f32[1,64,2,3] b) => (y) {
      large = Resize(b, _, f32[4]{1,1,2,2})
      both  = Concat<axis=1>(a, large)
      y     = Conv(both, f32[96,80,1,1]{...}, f32[96]{...})
    })"};
  c.becomes(R"(small = Conv(b, f32[96,64,1,1]{...})
               p     = Resize(small, _, f32[4]{1,1,2,2})
               q     = Conv(a, f32[96,16,1,1]{...}, f32[96]{...})
               y     = Add(p, q))");
  c.with("=> (y)", "=> (y, large)").declines("cost more than the Concat");
}

TEST(SortFiltersForShuffle, ReordersTheWeightsAndTheBias) {
  const RuleCase c{"sort-filters-for-shuffle", R"(
    g (f32[N,4,H,W] x, f32[12] bias) => (y) {
      deep = Conv(x, f32[12,4,3,1]{...}, f32[12]{...})
      y    = DepthToSpace<blocksize=2, mode="CRD">(deep)
    })"};
  c.becomes("deep = Conv(x, f32[12,4,3,1]{...}, f32[12]{...})  y = DepthToSpace<blocksize=2>(deep)");
  c.with("f32[12]{...}", "bias").declines("not a constant");
  c.with("=> (y)", "=> (y, deep)").declines("used outside");
  c.with("Conv(", "Conv<group=2>(").with("[12,4,", "[12,2,").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
