#include <cmath>

#include "testing/kernel_case.h"
#include "testing/models.h"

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

TEST(PoolKernel, TakesOverlappingWindowsAndFewChannels) {
  for (const std::string mode : {R"("max")", R"("average")", R"("average", count_include_pad=1)"}) {
    for (const std::string window :
         {"kernel_shape=[9,9], pads=[4,4,4,4]", "kernel_shape=[3,2], dilations=[2,3], pads=[2,0,1,1]",
          "kernel_shape=[2,3], strides=[2,2], pads=[1,2,0,1]", "kernel_shape=[3,1], pads=[1,0,1,0]"}) {
      const KernelCase c{format("g (f32[2,H,W,C] x) => (y) {{ y = ai.cleave.Pool<mode={}, {}>(x) }}", mode, window)};
      for (const int64_t channels : {1, 3, 19}) c.matches_body({{"H", 6}, {"W", 5}, {"C", channels}});
      c.matches_body({{"H", 5}, {"W", 2900}, {"C", 3}});
      if (window.find("dilations") == std::string::npos) c.matches_body({{"H", 30}, {"W", 1}, {"C", 2}});
    }
  }
  for (const std::string mode : {"max", "average"}) {
    KernelCase(R"(g (f32[2,8,12,2] x) => (y) {
        y = ai.cleave.Pool<mode="MODE", kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x) })")
        .with("MODE", mode)
        .matches_body();
  }
}

TEST(PoolKernel, TakesSmallSquaresInsideTheImageAndAtItsEdges) {
  for (const std::string mode : {R"("max")", R"("average")", R"("average", count_include_pad=1)"}) {
    for (const std::string window :
         {"kernel_shape=[2,2], strides=[2,2]", "kernel_shape=[2,2], strides=[1,3], pads=[1,1,1,1]",
          "kernel_shape=[3,3], strides=[3,2], pads=[2,2,2,2]"}) {
      const KernelCase c{format("g (f32[2,H,W,C] x) => (y) {{ y = ai.cleave.Pool<mode={}, {}>(x) }}", mode, window)};
      for (const int64_t channels : {3, 16, 300}) c.matches_body({{"H", 7}, {"W", 9}, {"C", channels}});
      for (const int64_t width : {2, 601}) c.matches_body({{"H", 4}, {"W", width}, {"C", 6}});
    }
  }
}

TEST(PoolKernel, TakesVolumes) {
  const KernelCase max{R"(
    g (f32[2,D,6,7,19] x) => (y) {
      y = ai.cleave.Pool<mode="max", kernel_shape=[3,2,3], strides=[2,1,2], pads=[1,0,1,0,1,1]>(x)
    })"};
  const KernelCase average = max.with(R"("max")", R"("average")");
  for (const KernelCase& c : {max, average}) {
    for (const int64_t depth : {2, 7}) c.matches_body({{"D", depth}});
    c.with("pads", "ceil_mode=1, pads").matches_body({{"D", 7}});
    c.with(", kernel_shape=[3,2,3], strides=[2,1,2], pads=[1,0,1,0,1,1]", "").matches_body({{"D", 3}});
  }
  average.with("pads", "count_include_pad=1, pads").matches_body({{"D", 5}});
}

TEST(PoolKernel, AMaximumKeepsMinusInfinityAndNan) {
  const ParsedModel parsed =
      parse(R"(g (f32[1,8,1] x) => (y) { y = ai.cleave.Pool<mode="max", kernel_shape=[2], strides=[2]>(x) })");
  const double nan = std::nan("");
  const std::vector<double> pixels{-HUGE_VAL, -HUGE_VAL, nan, 1, 1, nan, -HUGE_VAL, 2};
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, 8, 1}, pixels)}};
  for (const std::string& name : instruction_sets()) {
    const std::vector<double> y = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed)[0].to_doubles();
    EXPECT_EQ(y[0], -HUGE_VAL) << name;
    EXPECT_TRUE(std::isnan(y[1]) && std::isnan(y[2])) << name;
    EXPECT_EQ(y[3], 2) << name;
  }
}

TEST(PoolKernel, AMaximumOfASquareKeepsANanInAnyPlace) {
  const ParsedModel parsed =
      parse(R"(g (f32[1,2,2,4] x) => (y) { y = ai.cleave.Pool<mode="max", kernel_shape=[2,2], strides=[2,2]>(x) })");
  std::vector<double> pixels(16, 1);
  for (size_t place = 0; place < 4; ++place) pixels[5 * place] = std::nan("");
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, 2, 2, 4}, pixels)}};
  for (const std::string& name : instruction_sets()) {
    for (const double y : open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed)[0].to_doubles())
      EXPECT_TRUE(std::isnan(y)) << name;
  }
}

TEST(PoolKernel, TakesAnImageSmallerThanItsWindow) {
  const KernelCase max{R"(g (f32[2,H,4,19] x) => (y) {
    y = ai.cleave.Pool<mode="max", kernel_shape=[3,2], strides=[2,2]>(x) })"};
  const KernelCase average = max.with(R"("max")", R"("average")");
  for (const KernelCase& c : {max, average, average.with("strides", "count_include_pad=1, strides")}) {
    for (const int64_t height : {1, 2}) c.matches_body({{"H", height}});
  }
  for (const int64_t height : {1, 2}) max.with("strides", "ceil_mode=1, strides").matches_body({{"H", height}});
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
