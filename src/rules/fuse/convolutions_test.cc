#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseGroupedConvolution, NeedsLikeConvolutionsInOrder) {
  const RuleCase c{"fuse-grouped-convolution", R"(
    g (f32[N,4,5,5] x) => (y) {
      a, b = Split<axis=1, num_outputs=2>(x)
      p    = Conv(a, f32[3,2,1,1]{...})
      q    = Conv(b, f32[3,2,1,1]{...}, f32[3]{...})
      y    = Concat<axis=1>(p, q)
    })"};
  c.becomes("y = Conv<group=2>(x, f32[6,2,1,1]{...}, f32[6]{...})");
  c.with("Conv(", "ConvTranspose(")
      .with("[3,2,", "[2,3,")
      .becomes("y = ConvTranspose<group=2>(x, f32[4,3,1,1]{...}, f32[6]{...})");
  c.with("(p, q)", "(q, p)").declines("in order");
  c.with("Conv(a", "Conv<dilations=[2,2]>(a").declines("differs");
  c.with("Concat<axis=1>", "Concat<axis=2>").does_not_match();
  c.with("=> (y)", "=> (y, q)").declines("used outside");
}

TEST(MoveStrideUpstream, NeedsEveryReaderToAgree) {
  const RuleCase c{"move-stride-upstream", R"(
    g (f32[N,2,7,8] x) => (y, z) {
      c = Conv<pads=[1,1,1,1]>(x, f32[2,2,3,3]{...})
      m = Mul(c, f32[2,1,1]{...})
      y = Conv<strides=[2,2]>(m, f32[3,2,1,1]{...})
      z = Conv<strides=[2,2]>(m, f32[4,2,1,1]{...})
    })"};
  c.becomes(R"(c = Conv<pads=[1,1,1,1], strides=[2,2]>(x, f32[2,2,3,3]{...})  m = Mul(c, f32[2,1,1]{...})
               y = Conv(m, f32[3,2,1,1]{...})  z = Conv(m, f32[4,2,1,1]{...}))");
  c.with("z = Conv<strides=[2,2]>", "z = Conv").declines("reads other pixels");
  c.with("f32[2,1,1]{...}", "f32[8]{...}").declines("does not come from a convolution");
  c.with("f32[2,1,1]{...}", "x").declines("does not come from a convolution");
  c.with("[N,2,7,8] x", "[1,2,7,8] x, f32[1,3,8] line")
      .with("m = Mul(c, f32[2,1,1]{...})", "rows = Conv(line, f32[7,3,1]{...})  m = Mul(c, rows)")
      .declines("does not come from a convolution");
  c.with("(y, z)", "(y, z, c)").declines("used outside");
  c.with("<strides", "<pads=[1,1,1,1], strides").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
