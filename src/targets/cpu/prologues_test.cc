#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseNormAddend, TakesOneRowForEachImage) {
  const RuleCase c{"fuse-norm-addend", R"(
    g (f32[N,4,4,4] x, f32[N,1,1,4] t) => (y) {
      sum = Add(t, x)
      y   = ai.cleave.GroupNorm<groups=2>(sum, f32[4]{...}, f32[4]{...})
    })"};
  const std::string_view fused =
      "row = Flatten(t)  y = ai.cleave.GroupNorm<groups=2>(x, f32[4]{...}, f32[4]{...}, row)";
  c.becomes(fused);
  c.with("[N,1,1,4]", "[1,1,1,4]").becomes(fused);
  c.with("[N,1,1,4]", "[N,1,4,4]").declines("one row of channels");
  c.with("[N,1,1,4]", "[N,1,1,1]").declines("one row of channels");
  c.with("[N,4,4,4]", "[1,4,4,4]").declines("one row of channels");
  c.with("=> (y)", "=> (y, sum)").declines("used outside");
}

TEST(FuseNormIntoConvolution, KeepsBothActivations) {
  const RuleCase c{"fuse-norm-into-convolution", R"(
    g (f32[N,5,6,4] x, f32[N,4] t) => (y) {
      n = ai.cleave.GroupNorm<groups=2, activation="tanh">(x, f32[4]{...}, f32[4]{...}, t)
      y = ai.cleave.Convolution<channels=3, kernel_shape=[3,3], pads=[1,1,1,1], activation="relu">(n, f32[1,3,3,4,16]{...})
    })"};
  c.becomes(R"(y = ai.cleave.Convolution<channels=3, kernel_shape=[3,3], pads=[1,1,1,1], activation="relu",
                                         norm_groups=2, norm_epsilon=1e-5, norm_activation="tanh">(
                   x, f32[1,3,3,4,16]{...}, _, _, f32[4]{...}, f32[4]{...}, t))");
  c.with("pads", "strides=[2,2], pads").declines("several times");
  c.with("=> (y)", "=> (y, n)").declines("used outside");
}

TEST(FuseUpsamplingIntoConvolution, TakesOnlyWhatWinogradGainsFrom) {
  const RuleCase c{"fuse-upsampling-into-convolution", R"(
    g (f32[N,H,W,16] x) => (y) {
      large = ai.cleave.NearestUpsample<factors=[2,2]>(x)
      y = ai.cleave.Convolution<channels=3, kernel_shape=[3,3], pads=[1,1,1,1]>(large, f32[1,3,3,16,16]{...})
    })"};
  c.becomes(
      "y = ai.cleave.Convolution<channels=3, kernel_shape=[3,3], pads=[1,1,1,1], upsample=2>(x, "
      "f32[1,3,3,16,16]{...})");
  c.with("[2,2]", "[2,3]").declines("2 and 2");
  c.with("[1,1,1,1]", "[0,1,1,1]").declines("padding of 1");
  c.with("W,16]", "W,15]").with("3,16,16]", "3,15,16]").declines("too few channels");
  c.with("=> (y)", "=> (y, large)").declines("used outside");
}

TEST(FuseInputScale, TakesAScaleABatchNormOrAnActivation) {
  const RuleCase c{"fuse-input-scale", R"(
    g (f32[N,5,6,4] x, f32[N,1,1,4] gate) => (y) {
      scaled = Mul(gate, x)
      y = ai.cleave.Convolution<channels=3, kernel_shape=[1,1]>(scaled, f32[1,1,1,4,16]{...})
    })"};
  const auto fused = [](std::string_view attributes, std::string_view operands) {
    return format(R"(y = ai.cleave.Convolution<channels=3, kernel_shape=[1,1]{}>(
                         x, f32[1,1,1,4,16]{{...}}, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, {}))",
                  attributes, operands);
  };
  const std::string_view relu = R"(, input_activation="relu")";
  c.becomes(fused("", "gate"));
  c.with("scaled = Mul(gate, x)", "m = Mul(gate, x)  scaled = Relu(m)").becomes(fused(relu, "gate"));
  c.with("Mul(gate, x)", "Relu(x)").becomes(fused(relu, "f32[4]{1,1,1,1}"));
  c.with("Mul(gate, x)", R"(ai.cleave.DepthwiseConvolution<kernel_shape=[1,1], activation="relu">(
                                x, f32[1,1,4]{1,2,3,4}, f32[4]{5,6,7,8}))")
      .becomes(fused(relu, "f32[4]{1,2,3,4}, f32[4]{5,6,7,8}"));
  c.with("[N,1,1,4] gate", "[N,5,1,4] gate").does_not_match();
  c.with("=> (y)", "=> (y, scaled)").does_not_match();
  c.with("shape=[1,1]", "shape=[2,2]").with("[1,1,1,4,16]", "[1,2,2,4,16]").declines("several times");
  c.with("shape=[1,1]", "shape=[3,3]").with("[1,1,1,4,16]", "[1,3,3,4,16]").declines("several times");
}

}  // namespace
}  // namespace cleave::testing
