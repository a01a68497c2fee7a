#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

TEST(GroupNormKernel, TakesAnyGroupsAndSize) {
  const KernelCase c{R"(
    g (f32[N,H,W,30] x, f32[30] gain, f32[30] bias, f32[N,30] t) => (y) {
      y = ai.cleave.GroupNorm<groups=3, epsilon=0.001, activation="swish", activation_alpha=1.0>(x, gain, bias, t)
    })"};
  const Sizes small{{"N", 2}, {"H", 3}, {"W", 5}};
  c.matches_body(small);
  c.matches_body({{"N", 2}, {"H", 83}, {"W", 79}});
  c.matches_body({{"N", 3}, {"H", 1}, {"W", 1}});
  c.with("groups=3", "groups=30").with("bias, t)", "bias)").matches_body(small);
  c.with("groups=3", "groups=1").with("[N,30]", "[1,30]").matches_body(small);
  c.with("N,H,W", "N,W").with("30", "150").matches_body({{"N", 2}, {"W", 131}});
  c.with("N,H,W", "N,4,H,W").matches_body(small);
}

TEST(GroupNormKernel, IsAccurateForALargeMean) {
  // Every value is exact in float32. The squares of the values are not, by far more than the variance of 1.
  constexpr int64_t kPixels = 5000;
  std::vector<double> values;
  std::vector<double> normed;
  for (int64_t i = 0; i < kPixels * 4; ++i) {
    normed.push_back(i / 4 % 2 == 0 ? 1 : -1);
    values.push_back(30'000 + normed.back());
  }
  const ParsedModel parsed = parse(R"(
    g (f32[1,5000,4] x) => (y) {
      y = ai.cleave.GroupNorm<groups=2, epsilon=0.0>(x, f32[4]{1,1,1,1}, f32[4]{0,0,0,0})
    })");
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, kPixels, 4}, values)}};
  for (const std::string& name : instruction_sets()) {
    const Tensor result = open_with_kernels(to_onnx(*parsed.model), name, 2).run(feed)[0];
    EXPECT_LE(compare(Tensor::of_doubles(DType::kF32, result.shape(), normed), result).error(), 1e-6) << name;
  }
}

TEST(GroupNormKernel, TakesEmptyImages) {
  const ParsedModel parsed =
      parse("g (f32[N,W,4] x) => (y) { y = ai.cleave.GroupNorm<groups=2>(x, f32[4]{...}, f32[4]{...}) }");
  const RuntimeSession session = open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 1);
  for (const Ints& shape : {Ints{0, 3, 4}, Ints{2, 0, 4}}) {
    EXPECT_EQ(session.run({{"x", Tensor::filled(DType::kF32, shape, 0)}})[0].shape(), shape);
  }
}

}  // namespace
}  // namespace cleave::testing
