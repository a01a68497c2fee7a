#include <cmath>

#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

std::vector<KernelCase> every_setting() {
  std::vector<KernelCase> cases;
  for (const std::string padding : {"zeros", "border"}) {
    for (const int aligns : {0, 1}) {
      cases.emplace_back(format(R"(g (f32[N,C,H,W] x, f32[N,A,B,2] grid) => (y) {{
          y = ai.cleave.GridSample<padding_mode="{}", align_corners={}>(x, grid) }})",
                                padding, aligns));
    }
  }
  return cases;
}

TEST(GridSampleKernel, TakesAnySizes) {
  for (const KernelCase& c : every_setting()) {
    c.matches_body({{"N", 2}, {"C", 3}, {"H", 150}, {"W", 301}, {"A", 27}, {"B", 19}});
    c.matches_body({{"N", 70}, {"C", 1}, {"H", 2}, {"W", 4}, {"A", 7}, {"B", 7}});
    c.matches_body({{"N", 1}, {"C", 20}, {"H", 1}, {"W", 1}, {"A", 1}, {"B", 3}});
    c.matches_body({{"N", 1}, {"C", 2}, {"H", 3}, {"W", 3}, {"A", 0}, {"B", 3}});
  }
}

TEST(GridSampleKernel, TakesPointsOnTheEdgesAndFarOutside) {
  const std::vector<double> points{-1, -1, 1, 1, 1, -1, 0, 0, -1.25, 0.3, 0.3, 1.5, 7, -9, 1e5, 0, 0, -3e9};
  const Tensor grid = Tensor::of_doubles(DType::kF32, {1, 3, 3, 2}, points);
  for (const KernelCase& c : every_setting())
    c.given({{"grid", grid}}).matches_body({{"N", 1}, {"C", 2}, {"H", 4}, {"W", 5}, {"A", 3}, {"B", 3}});
}

TEST(GridSampleKernel, KeepsAnInfinityOnTheEdgeFromPointsOutside) {
  const Tensor image = Tensor::of_doubles(DType::kF32, {1, 1, 1, 3}, std::vector<double>{HUGE_VAL, 2, 3});
  const Tensor grid = Tensor::of_doubles(DType::kF32, {1, 1, 2, 2}, std::vector<double>{-5, 0, 0.5, 0});
  every_setting()
      .front()
      .given({{"x", image}, {"grid", grid}})
      .matches_body({{"N", 1}, {"C", 1}, {"H", 1}, {"W", 3}, {"A", 1}, {"B", 2}});
}

TEST(GridSampleKernel, TakesTheFirstEdgeForACoordinateThatIsNotFinite) {
  const ParsedModel parsed = parse(R"(g (f32[1,1,1,3] x, f32[1,1,4,2] grid) => (y) {
      y = ai.cleave.GridSample<align_corners=1>(x, grid) })");
  const std::vector<double> points{std::nan(""), 0, HUGE_VAL, 0, -1e30, std::nan(""), 1, -HUGE_VAL};
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, 1, 1, 3}, std::vector<double>{1, 2, 3})},
                  {"grid", Tensor::of_doubles(DType::kF32, {1, 1, 4, 2}, points)}};
  for (const std::string& name : instruction_sets()) {
    const Tensor result = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed)[0];
    EXPECT_EQ(result.to_doubles(), (std::vector<double>{1, 1, 1, 3})) << name;
  }
}

TEST(LowerGridSample, TakesOnlyTheLinearModeOfImages) {
  const RuleCase c{"lower-grid-sample", R"(g (f32[N,2,5,6] x, f32[N,3,4,2] grid) => (y) {
      y = GridSample<align_corners=1, padding_mode="border">(x, grid) })"};
  c.becomes(R"(y = ai.cleave.GridSample<align_corners=1, padding_mode="border">(x, grid))");
  c.with("border", "reflection").declines("no kernel");
  c.with("align_corners=1", R"(mode="nearest")").declines("no kernel");
  c.with("5,6]", "5,6,7]").with("4,2]", "4,2,3]").declines("rank 4");
  c.with("N,2,", "N,32,").declines("many channels");
  c.with("5,6]", "1,99999]").declines("too large");
}

}  // namespace
}  // namespace cleave::testing
