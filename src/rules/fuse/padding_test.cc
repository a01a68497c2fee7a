#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FoldPadIntoWindow, GivesAConvolutionOnlyZeros) {
  const RuleCase c{"fold-pad-into-window", R"(
    g (f32[N,2,5,5] x) => (y) { p = Pad(x, [0,0,1,2,0,0,0,1])  y = Conv<pads=[1,0,0,1]>(p, f32[2,2,3,3]{...}) })"};
  c.becomes("y = Conv<pads=[2,2,0,2]>(x, f32[2,2,3,3]{...})");
  c.with("0,1])", "0,1], 0.5)").declines("zeros");
  c.with("0,1])", "0,-1])").declines("crops");
  c.with("[0,0,1,2", "[1,0,1,2").declines("batch");
  c.with("Pad(", R"(Pad<mode="edge">()").declines("constant");
  c.with("pads=[1,0,0,1]", R"(auto_pad="SAME_UPPER")").declines("automatically");
  c.with("[N,2,5,5]", "[N,5,5,2]")
      .with("p = Pad(x, [0,0,1,2,0,0,0,1])", "q = Pad(x, [0,1,2,0,0,0,1,0])  p = Transpose<perm=[0,3,1,2]>(q)")
      .becomes("t = Transpose<perm=[0,3,1,2]>(x)  y = Conv<pads=[2,2,0,2]>(t, f32[2,2,3,3]{...})");
}

TEST(FoldPadIntoWindow, KnowsWhatAPoolDoesWithPadding) {
  const RuleCase c{"fold-pad-into-window", R"(
    g (f32[1,2,5] x) => (y) { r = Neg(x)  p = Pad(r, [0,0,1,0,0,1])  y = AveragePool<kernel_shape=[3]>(p) })"};
  c.becomes("r = Neg(x)  y = AveragePool<kernel_shape=[3], pads=[1,1], count_include_pad=1>(r)");
  c.with("[3]>", "[3], pads=[1,1]>").declines("count towards");
  c.with("[3]>", "[3], ceil_mode=1>").declines("irregular");
  c.with("0,0,1])", "0,0,3])").declines("wholly in the padding");
  const RuleCase largest = c.with("AveragePool", "MaxPool");
  largest.declines("could be the largest");
  largest.with("Neg", "Relu").becomes("r = Relu(x)  y = MaxPool<kernel_shape=[3], pads=[1,1]>(r)");
  largest.with("1])", "1], -inf.)").becomes("r = Neg(x)  y = MaxPool<kernel_shape=[3], pads=[1,1]>(r)");
}

}  // namespace
}  // namespace cleave::testing
