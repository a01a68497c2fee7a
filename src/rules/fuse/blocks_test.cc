#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseBlockMove, ReadsTheModeFromTheOrder) {
  const RuleCase c{"fuse-block-move", R"(
    g (f32[N,8,3,3] x) => (y) {
      a = Reshape(x, [0,2,2,2,3,3])
      t = Transpose<perm=[0,1,4,2,5,3]>(a)
      y = Reshape(t, [0,2,6,6])
    })"};
  c.becomes(R"(y = DepthToSpace<blocksize=2, mode="CRD">(x))");
  c.with("[0,1,4,2,5,3]", "[0,3,4,1,5,2]").becomes("y = DepthToSpace<blocksize=2>(x)");
  c.with("[0,1,4,2,5,3]", "[0,1,4,3,5,2]").does_not_match();
  c.with("f32", "i64").does_not_match();
  c.with("[N,8,3,3]", "[N,2,6,6]")
      .with("[0,2,6,6]", "[0,8,3,3]")
      .with("[0,2,2,2,3,3]", "[0,2,3,2,3,2]")
      .with("[0,1,4,2,5,3]", "[0,3,5,1,2,4]")
      .becomes("y = SpaceToDepth<blocksize=2>(x)");
}

TEST(FuseDilatedConvolution, TakesTensorFlowsSpelling) {
  const RuleCase c{"fuse-dilated-convolution", R"(
    g (f32[N,8,8,3] x) => (y) {
      blocks = Reshape(x, [0,4,2,4,2,3])
      dealt  = Transpose<perm=[2,4,0,1,3,5]>(blocks)
      small  = Reshape(dealt, [-1,4,4,3])
      first  = Transpose<perm=[0,3,1,2]>(small)
      conv   = Conv<pads=[0,1,0,1]>(first, f32[5,3,3,3]{...})
      last   = Transpose<perm=[0,2,3,1]>(conv)
      parts  = Reshape(last, [2,2,-1,2,4,5])
      woven  = Transpose<perm=[2,3,0,4,1,5]>(parts)
      y      = Reshape(woven, [0,4,8,5])
    })"};
  c.becomes(R"(first = Transpose<perm=[0,3,1,2]>(x)
               conv = Conv<dilations=[2,2], pads=[0,2,0,2]>(first, f32[5,3,3,3]{...})
               y = Transpose<perm=[0,2,3,1]>(conv))");
  c.with("[2,4,0,1,3,5]", "[4,2,0,1,3,5]").does_not_match();
  c.with("[2,4,0,1,3,5]", "[0,2,4,1,3,5]").does_not_match();
  c.with("[2,3,0,4,1,5]", "[2,0,3,4,1,5]").does_not_match();
  c.with("pads=[0,1,0,1]", "pads=[1,1,0,1], strides=[2,1]").declines("stride");
  c.with("=> (y)", "=> (y, conv)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
