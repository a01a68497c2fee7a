#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

RuleCase bottleneck(std::string_view rules) {
  return {rules, R"(
    g (f32[N,5,6,4] x, f32[N,5,6,8] other) => (y) {
      wide  = ai.cleave.Convolution<channels=8, kernel_shape=[1,1], activation="relu">(x, f32[1,1,1,4,16]{...})
      mixed = ai.cleave.DepthwiseConvolution<kernel_shape=[3,3], pads=[1,1,1,1]>(wide, f32[3,3,8]{...}, f32[8]{...})
      y     = ai.cleave.Convolution<channels=4, kernel_shape=[1,1]>(mixed, f32[1,1,1,8,16]{...}, _, x)
    })"};
}

TEST(FuseSeparable, TakesBothNeighbours) {
  bottleneck("fuse-expansion, fuse-projection").becomes(R"(
    y = ai.cleave.SeparableConvolution<kernel_shape=[3,3], pads=[1,1,1,1], projected_channels=4,
                                       expansion_program=[1,0,0], expansion_program_parameters=[1.0,0.0]>(
        x, f32[3,3,8]{...}, f32[8]{...}, x, f32[1,1,1,4,16]{...}, _, f32[1,1,1,8,16]{...}))");
}

TEST(FuseSeparable, LeavesWhatTheKernelCannotDo) {
  const RuleCase expansion = bottleneck("fuse-expansion");
  expansion.with("=> (y)", "=> (y, wide)").declines("used outside");
  expansion.with("f32[1,1,1,4,16]{...}", "f32[1,1,1,4,16]{...}, _, other").declines("has a residual");
  expansion.with("f32[8]{...}", "f32[8]{...}, other").declines("has a residual");
  expansion.with("channels=8, kernel_shape=[1,1]", "channels=8, kernel_shape=[3,3], pads=[1,1,1,1]")
      .with("f32[1,1,1,4,16]", "f32[1,3,3,4,16]")
      .does_not_match();
  const RuleCase projection = bottleneck("fuse-projection");
  projection.with("=> (y)", "=> (y, mixed)").declines("used outside");
}

// A convolution's attributes and inputs, from its weights on, with which it multiplies its result by the operand.
std::string times(std::string_view weights, std::string_view operand) {
  return format(
      R"(activation="program", program=[17,0,1], program_parameters=[1.0,0.0]>({}, _, _, _, _, _, _, _, _, {}))",
      weights, operand);
}

TEST(FuseSeparable, NumbersTheOperandsOfAllThreePrograms) {
  const RuleCase c{"fuse-expansion, fuse-projection",
                   format(R"(
    g (f32[N,5,6,4] x, f32[N,5,6,8] other, f32[8] gain, f32[5,6,1] by_pixel) => (y) {{
      wide  = ai.cleave.Convolution<channels=8, kernel_shape=[1,1], {}
      mixed = ai.cleave.DepthwiseConvolution<kernel_shape=[1,1], {}
      y     = ai.cleave.Convolution<channels=4, kernel_shape=[1,1], {}
    }})",
                          times("x, f32[1,1,1,4,16]{...}", "gain"), times("wide, f32[1,1,8]{...}", "other"),
                          times("mixed, f32[1,1,1,8,16]{...}", "x"))};
  c.becomes(R"(
    y = ai.cleave.SeparableConvolution<kernel_shape=[1,1], projected_channels=4,
                                       program=[17,0,1], program_parameters=[1.0,0.0],
                                       expansion_program=[17,0,2], expansion_program_parameters=[1.0,0.0],
                                       projection_program=[17,0,3], projection_program_parameters=[1.0,0.0]>(
        x, f32[1,1,8]{...}, _, _, f32[1,1,1,4,16]{...}, _, f32[1,1,1,8,16]{...}, _, _, _, other, gain, x))");
  c.with("_, gain)", "_, other)").with("_, x)", "_, by_pixel)").declines("varies between pixels");
}

TEST(FuseMean, KeepsTheImageForItsOtherReaders) {
  const RuleCase c{"fuse-mean", R"(
    g (f32[N,5,6,8] x) => (early, y) {
      mixed = ai.cleave.DepthwiseConvolution<kernel_shape=[3,3]>(x, f32[3,3,8]{...})
      early = Neg(mixed)
      y     = ai.cleave.Pool<mode="average">(mixed)
    })"};
  c.becomes(R"(
    mixed, y = ai.cleave.SeparableConvolution<kernel_shape=[3,3], output_mean=1>(x, f32[3,3,8]{...})
    early = Neg(mixed))");
  c.with("average", "max").does_not_match();
  c.with(R"("average")", R"("average", kernel_shape=[2,2])").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
