#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

const KernelCase kResample{R"(g (f32[2,H,W,19] x) => (y) {
    y = ai.cleave.Resample<mode="linear", coordinate_transformation_mode="half_pixel", scales=[2.0,1.7]>(x) })"};

TEST(ResampleKernel, HasEveryModeAndCoordinate) {
  for (const std::string mode : {R"("linear")", R"("cubic")", R"("cubic", exclude_outside=1, cubic_coeff_a=-0.5)",
                                 R"("nearest")", R"("nearest", nearest_mode="round_prefer_ceil")",
                                 R"("nearest", nearest_mode="floor")", R"("nearest", nearest_mode="ceil")"}) {
    for (const std::string coordinates : {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"}) {
      const KernelCase c = kResample.with(R"("linear")", mode).with("half_pixel", coordinates);
      c.matches_body({{"H", 5}, {"W", 7}});
      c.with("[2.0,1.7]", "[0.5,0.3]").matches_body({{"H", 9}, {"W", 4}});
      c.with(", scales=[2.0,1.7]>(x)", ">(x, i64[2]{6,11})").matches_body({{"H", 6}, {"W", 14}});
    }
  }
}

TEST(ResampleKernel, TakesImagesOfOneChannel) {
  for (const std::string mode : {"linear", "cubic", "nearest"}) {
    const KernelCase c = kResample.with("2,H,W,19", "5,H,W,1").with("linear", mode);
    for (const std::string scales : {"[2.0,1.7]", "[8.0,8.0]", "[0.5,0.3]", "[1.0,3.0]"}) {
      c.with("[2.0,1.7]", scales).matches_body({{"H", 9}, {"W", 13}});
      c.with("[2.0,1.7]", scales + R"(, activation="relu")").matches_body({{"H", 2}, {"W", 4}});
    }
    c.with("[2.0,1.7]", "[8.0,8.0]").matches_body({{"H", 1}, {"W", 300}});
  }
}

TEST(ResampleKernel, TakesPlanes) {
  const KernelCase planes = kResample.with("2,H,W,19", "N,3,H,W").with("Resample<", "ResamplePlanes<");
  for (const KernelCase& c : {planes, planes.with("linear", "cubic"), planes.with("half_pixel", "align_corners")}) {
    c.matches_body({{"N", 2}, {"H", 5}, {"W", 7}});
    c.with(", scales=[2.0,1.7]>(x)", ">(x, i64[4]{2,3,40,11})").matches_body({{"N", 2}, {"H", 6}, {"W", 14}});
  }
}

TEST(ResampleKernel, TakesVolumes) {
  const KernelCase volume = kResample.with("2,H,W", "2,4,H,W").with("[2.0,1.7]", "[1.5,2.0,1.7]");
  const Sizes sizes{{"H", 5}, {"W", 7}};
  for (const KernelCase& c : {volume, volume.with("linear", "nearest"), volume.with("half_pixel", "align_corners")}) {
    for (const std::string scale : {"[1.5,", "[1.0,", "[1.1,", "[0.5,"}) c.with("[1.5,", scale).matches_body(sizes);
    c.with(", scales=[1.5,2.0,1.7]>(x)", R"(, activation="relu">(x, i64[3]{7,5,3}))").matches_body(sizes);
  }
}

TEST(ResampleKernel, CopiesAnImageThatKeepsItsSize) {
  kResample.with("[2.0,1.7]", "[1.1,1.1]").matches_body({{"H", 3}, {"W", 4}});
}

TEST(ResampleKernel, TakesOneAxisAndAnEpilogue) {
  KernelCase(R"(g (f32[2,500,20] x, f32[2,1500,20] r, f32[20] b) => (y) {
      y = ai.cleave.Resample<mode="linear", coordinate_transformation_mode="half_pixel", scales=[3.0],
                             activation="relu">(x, _, b, r) })")
      .matches_body();
}

TEST(ResamplePlanes, TransposesTheSmallImage) {
  const RuleCase c{"resample-planes", R"(g (f32[2,3,5,4] x) => (y) {
      r = ai.cleave.Resample<mode="linear", coordinate_transformation_mode="half_pixel", scales=[4.0,4.0]>(x)
      y = Transpose<perm=[0,3,1,2]>(r) })"};
  c.becomes(R"(
    t = Transpose<perm=[0,3,1,2]>(x)
    y = ai.cleave.ResamplePlanes<mode="linear", coordinate_transformation_mode="half_pixel", scales=[4.0,4.0]>(t))");
  c.with("[4.0,4.0]", "[2.0,2.0]").declines("enough to gain");
  c.with("[4.0,4.0]", R"([4.0,4.0], activation="relu")").declines("epilogue");
  c.with("=> (y)", "=> (y, r)").declines("used outside");
  c.with("[0,3,1,2]", "[0,3,2,1]").does_not_match();
}

TEST(LowerInterpolation, TakesOnlyTheSpatialAxes) {
  const RuleCase c{"lower-interpolation", R"(g (f32[N,H,W,4] x) => (y) {
      p = ai.cleave.Pool<mode="max", kernel_shape=[1,1]>(x)
      t = Transpose<perm=[0,3,1,2]>(p)
      y = Resize<mode="linear">(t, _, f32[4]{1,1,2,1.5}) })"};
  c.becomes(R"(p = ai.cleave.Pool<mode="max", kernel_shape=[1,1]>(x)
      r = ai.cleave.Resample<mode="linear", coordinate_transformation_mode="half_pixel", scales=[2.0,1.5]>(p)
      y = Transpose<perm=[0,3,1,2]>(r))");
  c.with("{1,1,2", "{1,2,2").declines("the channels");
  c.with(R"("linear")", R"("linear", antialias=1)").declines("antialiasing");
}

}  // namespace
}  // namespace cleave::testing
