#include "rules/fuse/fuse.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FoldAffineIntoProducer, FindsTheChannelsOfEachLayer) {
  const RuleCase c{"fold-affine-into-producer", R"(
    g (f32[N,4,4,4] x) => (y) {
      w = f32[4,2,1,1]{...}
      c = Conv<group=2>(x, w)
      y = BatchNormalization<epsilon=0.1>(c, f32[4]{...}, f32[4]{...}, f32[4]{...}, f32[4]{+...})
    })"};
  c.becomes("y = Conv<group=2>(x, f32[4,2,1,1]{...}, f32[4]{...})");
  c.with("Conv", "ConvTranspose").becomes("y = ConvTranspose<group=2>(x, f32[4,2,1,1]{...}, f32[4]{...})");
  c.with("=> (y)", "=> (y, c)").declines("used outside");
  c.with("epsilon=0.1", "training_mode=1").does_not_match();
  c.with("f32[4]{+...}", "f32[4]{-1}").declines("not finite");

  const RuleCase matrix = c.with("[N,4,4,4]", "[N,4]").with("[4,2,1,1]", "[4,4]");
  matrix.with("Conv<group=2>(x, w)", "Gemm<alpha=0.5, beta=2.0, transB=1>(x, w, f32[4]{...})")
      .becomes("y = Gemm<alpha=0.5, transB=1>(x, f32[4,4]{...}, f32[4]{...})");
  matrix.with("Conv<group=2>", "MatMul").becomes("p = MatMul(x, f32[4,4]{...})  y = Add(p, f32[4]{...})");
  matrix.with("Conv<group=2>", "MatMul").with("[N,4]", "[N,4,4]").declines("by channel");
}

TEST(FoldAffineIntoProducer, TakesOnlyWhatVariesByChannel) {
  const RuleCase c{"fold-affine-into-producer",
                   "g (f32[1,4,4,4] x) => (y) { c = Conv(x, f32[4,4,1,1]{...})  y = Mul(c, f32[4,1,1]{+...}) }"};
  c.becomes("y = Conv(x, f32[4,4,1,1]{...})");
  c.with("Mul(c, f32[4,1,1]{+...})", "Sub(1.5, c)").becomes("y = Conv(x, f32[4,4,1,1]{...}, f32[4]{1.5})");
  c.with("Mul(c, f32[4,1,1]{+...})", "Div(1.5, c)").does_not_match();
  c.with("Mul(c, f32[4,1,1]{+...})", "Add(c, 12582912.0)").declines("very large");
  c.with("f32[4,1,1]", "f32[4]").declines("by channel");
  c.with("f32[4,1,1]", "f32[4,4,1]").declines("several axes");
  c.with("f32[4,1,1]", "f32[2,1,1,1]").declines("may widen");
  c.with("f32", "f16").with("{+...}", "{60000}").with("{...}", "{2}").declines("range of f16");
  c.with("f32", "f16").with("{+...}", "{1e-5}").declines("range of f16");
}

TEST(FoldAffineIntoProducer, LeavesASharedWeightAsItIs) {
  const RuleCase c{"fold-affine-into-producer", R"(
    g (f32[N,4] x) => (y, z) { w = f32[4,4]{...}  p = MatMul(x, w)  y = Mul(p, 3.0)  z = MatMul(y, w) })"};
  c.becomes("y = MatMul(x, f32[4,4]{...})  z = MatMul(y, f32[4,4]{...})");
  c.with("4", "64").declines("grow the file");
}

TEST(FoldAffineIntoReader, MovesAShiftOnlyWhereNothingIsPadded) {
  const RuleCase c{"fold-affine-into-reader", R"(
    g (f32[N,4,5,5] x) => (y) { s = Add(x, f32[4,1,1]{...})  y = Conv<group=2>(s, f32[4,2,3,3]{...}) })"};
  const RuleCase padded = c.with("group=2", "group=2, pads=[1,1,1,1]");
  c.becomes("y = Conv<group=2>(x, f32[4,2,3,3]{...}, f32[4]{...})");
  padded.declines("padding");
  padded.with("Add", "Mul").becomes("y = Conv<group=2, pads=[1,1,1,1]>(x, f32[4,2,3,3]{...})");
  c.with("Conv", "ConvTranspose").declines("padding");
  c.with("Conv", "ConvTranspose").with("Add", "Mul").becomes("y = ConvTranspose<group=2>(x, f32[4,2,3,3]{...})");
  c.with("f32[4,1,1]{...}", "-1000.0").declines("precision");
  c.with("=> (y)", "=> (y, s)").declines("used outside");
  c.with("s = Add(x,", "g = Sigmoid(x)  a = Mul(x, g)  s = Mul(a,").declines("may fuse");
}

TEST(FoldAffineIntoReader, BoundsWhatTheBiasCancels) {
  const RuleCase c{"fold-affine-into-reader", R"(
    g (f32[N,2] x) => (y) { d = Sub(x, f32[2]{120,104})  s = Div(d, 58.0)  y = Gemm(s, f32[2,4]{...}) })"};
  c.becomes("y = Gemm(x, f32[2,4]{...}, f32[4]{...})");
  c.with("58.0", "0.001").becomes("d = Sub(x, f32[2]{120,104})  y = Gemm(d, f32[2,4]{...})");
  const RuleCase only_shift = c.with("s = Div(d, 58.0)", "s = d");
  only_shift.declines("precision");
  only_shift.with("120,104", "1,2").with("[2,4]{...}", "[2,4]{1000}").declines("share of the product");
}

TEST(FoldAffineIntoReader, KeepsUnlikeChannelsOutOfAQuantisedProduct) {
  const std::string graph = "g (f32[N,2] x) => (y) { s = Mul(x, f32[2]{0.001,5})  y = Gemm(s, f32[2,4]{...}) }";
  RuleCase(scale_rules(Products::kFullWidth), graph).becomes("y = Gemm(x, f32[2,4]{...})");
  const RuleCase quantised{scale_rules(Products::kQuantised), graph};
  quantised.declines("differ too much");
  quantised.with("0.001", "0").declines("differ too much");
  quantised.with("0.001", "4").becomes("y = Gemm(x, f32[2,4]{...})");
}

TEST(FoldAffineIntoReader, FollowsGemmsFlags) {
  const RuleCase c{"fold-affine-into-reader", R"(
    g (f32[4,4] x) => (y) { s = Sub(f32[4]{...}, x)  y = Gemm<alpha=0.5>(s, f32[4,4]{...}) })"};
  c.becomes("y = Gemm<alpha=0.5>(x, f32[4,4]{...}, f32[4]{...})");
  c.with("alpha=0.5", "transB=1").becomes("y = Gemm<transB=1>(x, f32[4,4]{...}, f32[4]{...})");
  c.with("alpha=0.5", "transA=1").declines("by channel");
}

TEST(FoldAffineIntoInstanceNorm, TakesOnlyWhatVariesByChannel) {
  const RuleCase c{"fold-affine-into-instance-norm", R"(
    g (f32[N,4,4] x) => (y) { n = InstanceNormalization(x, f32[4]{...}, f32[4]{...})  y = Sub(f32[4,1]{...}, n) })"};
  c.becomes("y = InstanceNormalization(x, f32[4]{...}, f32[4]{...})");
  c.with("[4,1]", "[1,4]").declines("different axes");
  c.with("=> (y)", "=> (y, n)").declines("used outside");
}

TEST(FoldScaleThroughReshape, TakesOnlyAScalar) {
  const RuleCase c{"fold-scale-through-reshape", R"(
    g (f32[N,4] x) => (y) { p = MatMul(x, f32[4,6]{...})  r = Reshape(p, [0,2,3])  y = Div(r, 3.0) })"};
  c.becomes("p = MatMul(x, f32[4,6]{...})  y = Reshape(p, [0,2,3])");
  c.with("3.0", "f32[3]{+...}").does_not_match();
  c.with("=> (y)", "=> (y, p)").declines("used outside");
}

TEST(FoldBatchNormThroughReshape, NeedsTheColumnsToStayTheChannels) {
  const RuleCase c{"fold-batch-norm-through-reshape", R"(
    g (f32[N,3,4] x) => (y) {
      p    = MatMul(x, f32[4,2]{...})
      rows = Reshape(p, [-1,2])
      y    = BatchNormalization(rows, f32[2]{+...}, f32[2]{...}, f32[2]{...}, f32[2]{+...})
    })"};
  c.becomes("p = MatMul(x, f32[4,2]{...})  s = Add(p, f32[2]{...})  y = Reshape(s, [-1,2])");
  c.with("[-1,2]", "[-1,2,3]").declines("channels are not those");
  c.with("[-1,2]", "[-1,2,2]").with("[N,3,4]", "[N,2,4]").declines("channels are not those");
  c.with("[-1,2]", "[-1,3]").with("f32[2]{", "f32[3]{").declines("channels are not those");
  c.with("=> (y)", "=> (y, rows)").declines("used outside");
}

TEST(MergeAffineSteps, KeepsStepsWhoseRoundingMatters) {
  const RuleCase c{"merge-affine-steps", "g (f32[N,2] x) => (y) { a = Add(x, 1.0)  y = Add(a, 0.5) }"};
  c.becomes("y = Add(x, 1.5)");
  c.with("y = Add(a,", "m = Mul(a, 2.0)  y = Add(m,").becomes("m = Mul(x, 2.0)  y = Add(m, 2.5)");
  c.with("Add(a", "Mul(a").does_not_match();
  c.with("0.5", "1e-12").declines("would be lost");
  c.with("1.0", "12582912.0").with("0.5", "-12582912.0").declines("very large");
  c.with("1.0", "-40.75").with("y = Add(a, 0.5)", "m = Mul(a, 100.0)  y = Add(m, 5.0)").declines("precision");
  c.with("f32", "f16").declines("rounding");
  c.with("y = Add(a, 0.5)", "b = Add(a, 0.5)  y = Floor(b)").declines("shows rounding");
  c.with("Add(x, 1.0)", "BatchNormalization(x, f32[2]{...}, f32[2]{...}, f32[2]{...}, f32[2]{+...})")
      .becomes("y = BatchNormalization<epsilon=0.0009765625>(x, f32[2]{...}, f32[2]{...}, f32[2]{0}, f32[2]{...})");
}

}  // namespace
}  // namespace cleave::testing
