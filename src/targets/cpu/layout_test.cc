#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

// The statements read x, which is `a` in channels-first order.
RuleCase after_region(std::string_view rule, std::string_view statements) {
  return {rule, format(R"(
    g (f32[N,H,W,4] image, f32[N,4,H,W] plain, f32[N,4,1,1] row) => (y) {{
      a = ai.cleave.DepthwiseConvolution<kernel_shape=[1,1]>(image, f32[1,1,4]{{...}})
      x = Transpose<perm=[0,3,1,2]>(a)
      {}
    }})",
                       statements)};
}

std::string region_and(std::string_view statements) {
  return format("a = ai.cleave.DepthwiseConvolution<kernel_shape=[1,1]>(image, f32[1,1,4]{{...}})  {}", statements);
}

std::string in_region(std::string_view statements) {
  return region_and(statements) + " y = Transpose<perm=[0,3,1,2]>(b)";
}

TEST(KeepChannelsLast, PassesAValueWithSeveralReaders) {
  after_region("keep-channels-last", "r = Relu(x)  s = Add(x, r)  y = Concat<axis=1>(s, x)")
      .becomes(in_region("r = Relu(a)  s = Add(a, r)  b = Concat<axis=3>(s, a)"));
}

TEST(KeepChannelsLast, ReordersOperandsOnlyIfThatIsFree) {
  const RuleCase c = after_region("keep-channels-last", "y = Mul(x, row)");
  c.becomes(in_region("t = Reshape(row, [0,1,1,4])  b = Mul(a, t)"));
  c.with("x, row", "x, f32[4,1,1]{...}").becomes(in_region("b = Mul(a, f32[1,1,1,4]{...})"));
  c.with("x, row", "x, plain").declines("Transpose of its own");
  c.with("x, row", "x, f32[1,1,1,1,1]{...}").does_not_match();
  c.with("y = Mul(x, row)", "twin = Transpose<perm=[0,2,3,1]>(plain)  y = Mul(x, plain)")
      .with("=> (y)", "=> (y, twin)")
      .becomes(in_region("twin = Transpose<perm=[0,2,3,1]>(plain)  b = Mul(a, twin)"));
}

TEST(KeepChannelsLast, LeavesOtherTransposesAlone) {
  after_region("keep-channels-last", "y = Relu(x)").with("2]>(a)", "2]>(image)").does_not_match();
  after_region("keep-channels-last", "y = Relu(x)").with("[0,3,1,2]", "[0,3,2,1]").does_not_match();
}

TEST(ReadChannelsLastShape, PicksTheSameSizes) {
  const RuleCase c = after_region("read-channels-last-shape", "y = Shape<start=1, end=3>(x)");
  c.becomes(region_and("s = Shape(a)  y = Gather(s, [3,1])"));
  c.with("<start=1, end=3>", "").becomes(region_and("s = Shape(a)  y = Gather(s, [0,3,1,2])"));
}

TEST(ReshapeChannelsLast, TakesOnlyReshapesOfTheSpatialAxes) {
  const RuleCase c = after_region("reshape-channels-last", "y = Reshape(x, [0,4,-1])");
  c.becomes(region_and("b = Reshape(a, [0,-1,4])  y = Transpose<perm=[0,2,1]>(b)"));
  c.with("[0,4,-1]", "[0,2,-1]").declines("batch or the channels");
  c.with("[0,4,-1]", "[0,-1]").does_not_match();
}

TEST(ReshapeChannelsLast, TurnsTokensIntoAChannelsLastImage) {
  const RuleCase c{"reshape-channels-last",
                   "g (f32[2,6,4] x) => (y) { t = Transpose<perm=[0,2,1]>(x)  y = Reshape(t, [2,4,2,3]) }"};
  c.becomes("image = Reshape(x, [2,2,3,4])  y = Transpose<perm=[0,3,1,2]>(image)");
  c.with("=> (y)", "=> (y, t)").does_not_match();
}

TEST(ReshapeChannelsLast, ReordersAComputedShape) {
  const RuleCase c =
      after_region("reshape-channels-last", "s = Shape(plain)  y = Reshape(x, s)").with("[N,4,H,W]", "[N,4,W,H]");
  c.becomes(in_region("s = Shape(plain)  k = Gather(s, [0,2,3])  t = Concat<axis=0>(k, [4])  b = Reshape(a, t)"));
}

TEST(ShuffleChannelsLast, TakesOnlyAShuffleOfGroups) {
  const RuleCase c = after_region("shuffle-channels-last", R"(
      groups = Reshape(x, [0,2,2,3,5])  swapped = Transpose<perm=[0,2,1,3,4]>(groups)  y = Reshape(swapped, [0,4,3,5]))")
                         .with("N,H,W,4", "N,3,5,4");
  c.becomes(
      in_region("groups = Reshape(a, [0,0,0,2,2])  swapped = Transpose<perm=[0,1,2,4,3]>(groups)  b = Reshape(swapped, "
                "[0,0,0,4])"));
  c.with("[0,2,1,3,4]", "[0,2,1,4,3]").declines("more than shuffle");
  c.with("[0,4,3,5]", "[0,4,5,3]").does_not_match();
}

TEST(LowerGroupNorm, TakesAnInstanceNorm) {
  after_region("lower-group-norm", "y = InstanceNormalization<epsilon=0.1>(x, f32[4]{...}, f32[4]{...})")
      .becomes(in_region("b = ai.cleave.GroupNorm<groups=4, epsilon=0.1>(a, f32[4]{...}, f32[4]{...})"));
}

}  // namespace
}  // namespace cleave::testing
