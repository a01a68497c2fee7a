#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

TEST(PoolKernel, SlidesAnyWindow) {
  const KernelCase max{R"(
    g (f32[2,H,W,19] x) => (y) {
      y = ai.cleave.Pool<mode="max", kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,0]>(x)
    })"};
  const KernelCase average = max.with(R"("max")", R"("average")");
  const Sizes sizes{{"H", 10}, {"W", 7}};
  for (const KernelCase& c : {max, average}) {
    c.matches_body(sizes);
    c.matches_body({{"H", 1}, {"W", 2}});
    c.with("pads", "ceil_mode=1, pads").matches_body(sizes);
    c.with("pads", "dilations=[2,3], pads").matches_body(sizes);
    c.with(",19]", ",530]").matches_body(sizes);
  }
  average.with("pads", "count_include_pad=1, pads").matches_body(sizes);
}

TEST(PoolKernel, TakesOneAxis) {
  KernelCase(R"(g (f32[2,11,5] x) => (y) { y = ai.cleave.Pool<mode="max", kernel_shape=[4], strides=[3]>(x) })")
      .matches_body();
}

TEST(PoolKernel, WithoutAWindowTakesTheWholeImage) {
  const KernelCase c{R"(g (f32[2,7,9,300] x) => (y) { y = ai.cleave.Pool<mode="average">(x) })"};
  c.matches_body();
  c.with("average", "max").matches_body();
  c.with("[2,7,9,300]", "[3,50,1]").matches_body();
}

TEST(UpsampleKernel, RepeatsPixels) {
  const KernelCase c =
      KernelCase("g (f32[2,3,5,19] x) => (y) { y = ai.cleave.NearestUpsample<factors=[2,3]>(x) }").within(0);
  c.matches_body();
  c.with(",19]", ",1]").matches_body();
  c.with("[2,3,5,19]", "[2,5,32]").with("[2,3]", "[4]").matches_body();
}

}  // namespace
}  // namespace cleave::testing
