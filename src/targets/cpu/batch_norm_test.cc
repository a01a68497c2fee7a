#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

constexpr std::string_view kRegion = "a = ai.cleave.DepthwiseConvolution<kernel_shape=[1,1]>(image, f32[1,1,4]{...})";

RuleCase after_region(std::string_view rules, std::string_view statements) {
  return {rules, format("g (f32[N,4,4,4] image, f32[4] given) => (y) {{ {}  {} }}", kRegion, statements)};
}

TEST(SpellOutBatchNorm, KeepsAPreActivationInsideTheRegion) {
  const RuleCase c =
      after_region("spell-out-batch-norm, keep-channels-last, lower-scale-and-shift, fuse-activation", R"(
      x = Transpose<perm=[0,3,1,2]>(a)
      n = BatchNormalization(x, f32[4]{...}, f32[4]{...}, f32[4]{...}, f32[4]{+...})
      y = Relu(n))");
  c.becomes(format(R"({}
      b = ai.cleave.DepthwiseConvolution<kernel_shape=[1,1], activation="relu">(a, f32[1,1,4]{{...}}, f32[4]{{...}})
      y = Transpose<perm=[0,3,1,2]>(b))",
                   kRegion));
  c.with("(x, f32[4]{...},", "(x, given,").declines("not constant");
  c.with("[0,3,1,2]", "[0,3,2,1]").declines("does not follow");
}

TEST(LowerScaleAndShift, NeedsConstantsByChannelAndSomePixels) {
  const RuleCase c = after_region("lower-scale-and-shift", "s = Mul(a, f32[4]{...})  y = Add(s, 0.5)");
  c.becomes(format("{}  y = ai.cleave.DepthwiseConvolution<kernel_shape=[1,1]>(a, f32[1,1,4]{{...}}, {})", kRegion,
                   "f32[4]{0.5, 0.5, 0.5, 0.5}"));
  c.with("Mul(a, f32[4]", "Mul(a, f32[4,1]").declines("by channel");
  c.with("0.5", "f32[4,1]{...}").declines("different axes");
  c.with("0.5", "f32[1,1,1,1,4]{...}").declines("widen");
  c.with("s = Mul(a,", "none = Slice(a, [0], [0], [1])  s = Mul(none,").declines("may be empty");
  c.with("=> (y)", "=> (y, s)").declines("used outside");
  c.with("kernel_shape=[1,1]", R"(kernel_shape=[1,1], activation="relu")").declines("join the program");
  c.with("Mul(a,", "Mul(image,").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
