#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(ConvolveUnstackedPixels, TakesFourSlicesInAnyOrder) {
  const RuleCase c{"convolve-unstacked-pixels", R"(
    g (f32[N,3,8,6] x) => (y) {
      a = Slice(x, [0,0], [99,99], [2,3], [2,2])  b = Slice(x, [1,0], [99,99], [2,3], [2,2])
      c = Slice(x, [0,1], [99,99], [2,3], [2,2])  d = Slice(x, [1,1], [99,99], [2,3], [2,2])
      all = Concat<axis=1>(a, b, c, d)
      y = Conv<pads=[1,0,1,2], strides=[1,2]>(all, f32[5,12,3,2]{...}, f32[5]{...})
    })"};
  const std::string_view wider =
      "y = Conv<kernel_shape=[6,4], pads=[2,0,2,4], strides=[2,4]>(x, f32[5,3,6,4]{...}, f32[5]{...})";
  c.becomes(wider);
  c.with("(a, b, c, d)", "(d, a, c, b)").becomes(wider);
  c.with("(a, b, c, d)", "(a, b, c, c)").does_not_match();
  c.with("[99,99]", "[6,99]").does_not_match();
  c.with("[N,3,8,6]", "[N,3,H,6]").does_not_match();
  c.with("strides=[1,2]", "dilations=[1,2]").declines("dilated");
  c.with("=> (y)", "=> (y, all)").declines("used outside");
}

TEST(ConvolveUnstackedPixels, LeavesWideImagesToWinograd) {
  const RuleCase c{"convolve-unstacked-pixels", R"(
    g (f32[N,2,9,6] x) => (y) { all = SpaceToDepth<blocksize=3>(x)  y = Conv(all, f32[5,18,1,1]{...}) })"};
  c.becomes("y = Conv<kernel_shape=[3,3], strides=[3,3]>(x, f32[5,2,3,3]{...})");
  c.with("18,1,1", "18,2,2").declines("Winograd");
}

}  // namespace
}  // namespace cleave::testing
