#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(UnfoldDepthKernel, TakesAnyWindowAndSomeOfItsTaps) {
  const KernelCase c = KernelCase(R"(g (f32[N,D,3,W,19] x) => (y) {
      y = ai.cleave.UnfoldDepth<depth_window=[3,1,1,1,1], depth_taps=[0,1,2]>(x) })")
                           .within(0);
  const Sizes sizes{{"N", 2}, {"D", 7}, {"W", 5}};
  c.matches_body(sizes);
  c.matches_body({{"N", 1}, {"D", 1}, {"W", 400}});
  c.matches_body({{"N", 0}, {"D", 2}, {"W", 5}});
  c.with(",19]", ",3]").matches_body(sizes);
  c.with("[3,1,1,1,1]", "[4,3,2,0,5]").matches_body(sizes);
  c.with("[0,1,2]", "[2,0]").matches_body(sizes);
}

TEST(UnfoldDepthKernel, FeedsAConvolutionAFewPlanesAtATime) {
  const KernelCase c = KernelCase(R"(g (f32[2,D,S,S,16] x, f32[2,D,S,S,20] r, f32[20] b) => (y) {
      y = ai.cleave.Convolution<channels=20, kernel_shape=[1,3,3], pads=[0,1,1,0,1,1], activation="relu",
                                depth_window=[3,1,1,2,0], depth_taps=[0,1,2]>(x, f32[2,1,3,3,48,16]{...}, b, r) })")
                           .within(2e-5);
  // So many planes make three parts, of which one reaches into both volumes.
  const Sizes large{{"D", 11}, {"S", 50}};
  c.matches_body({{"D", 2}, {"S", 5}});
  c.matches_body(large);
  const KernelCase program = c.with(R"("relu")", R"("program", program=[17,0,1], program_parameters=[1.0,0.0])");
  program.with("b, r)", "_, _, _, _, _, _, _, _, r)").matches_body(large);
  program.with("b, r)", "_, r, _, _, _, _, _, _, b)").matches_body(large);
}

TEST(FuseUnfolding, JoinsEachConvolutionThatReadsIt) {
  const RuleCase c{"fuse-unfolding", R"(
    g (f32[N,D,3,4,2] x) => (y) {
      u = ai.cleave.UnfoldDepth<depth_window=[2,2,1,0,1], depth_taps=[0,1]>(x)
      y = ai.cleave.Convolution<channels=5, kernel_shape=[1,1,1]>(u, f32[1,1,1,1,4,16]{...})
    })"};
  const std::string fused = R"(y = ai.cleave.Convolution<channels=5, kernel_shape=[1,1,1], depth_window=[2,2,1,0,1],
                                                         depth_taps=[0,1]>(x, f32[1,1,1,1,4,16]{...}))";
  c.becomes(fused);
  c.with("[1,1,1]>(u, f32[1,1,1,1,4", "[1,1,1], depth_window=[2,1,1,1,0], depth_taps=[0,1]>(u, f32[1,1,1,1,8")
      .does_not_match();
}

}  // namespace
}  // namespace cleave::testing
