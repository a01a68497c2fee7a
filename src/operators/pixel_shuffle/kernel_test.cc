#include <cmath>
#include <limits>

#include "operators/pixel_shuffle/pixel_shuffle.h"
#include "rewrite/rewriter.h"
#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(PixelShuffleKernel, SpreadsAndCrops) {
  const KernelCase c =
      KernelCase("g (f32[2,3,W,114] x) => (y) { y = ai.cleave.PixelShuffle<factors=[2,3], crops=[1,2,0,1]>(x) }")
          .within(0);
  for (const int64_t width : {1, 2, 300}) c.matches_body({{"W", width}});
  c.with("114", "6").matches_body({{"W", 5}});
  c.with("[2,3,W,114]", "[2,W,114]").with("[2,3], crops=[1,2,0,1]", "[6], crops=[4,3]").matches_body({{"W", 90}});
  c.with("[2,3,W,114]", "[2,4,3,W,120]")
      .with("[2,3], crops=[1,2,0,1]", "[4,2,3], crops=[3,1,2,2,0,1]")
      .matches_body({{"W", 5}});
  KernelCase(R"(g (f32[2,3,4,20] x, f32[5] b, f32[2,6,8,5] r) => (y) {
      y = ai.cleave.PixelShuffle<factors=[2,2], activation="sigmoid">(x, _, b, r) })")
      .matches_body();
}

// The kernels on the lowered graph give what ONNX Runtime's ConvTranspose does.
void expect_same_after_lowering(const std::string& input, const std::string& weights, const std::string& settings,
                                int64_t outputs = 3) {
  const ParsedModel parsed =
      parse(format("g (f32[{}] x) => (y) {{ y = ConvTranspose<{}>(x, f32[{}]{{...}}, f32[{}]{{...}}) }}", input,
                   settings, weights, outputs));
  const Feed feed = make_feed(parsed.model->graph(), {});
  const Tensor expected = RuntimeSession::open_bytes(to_onnx(*parsed.model), {.optimise = false}).run(feed)[0];
  ASSERT_TRUE(Rewriter(*parsed.model, {}).run(pixel_shuffle_rules(), Legality::kDecomposable)) << settings;
  const Tensor actual = open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 2).run(feed)[0];
  EXPECT_TRUE(compare(expected, actual).within(4e-6)) << weights << " " << settings;
}

TEST(LowerConvTranspose, KeepsTheMeaningOfEveryWindow) {
  for (const int taps : {2, 3, 4, 7}) {
    for (int stride = 1; stride <= std::min(taps, 4); ++stride) {
      for (const auto& [before, after] : {std::pair{0, 0}, {1, 1}, {0, 3}, {2, 1}, {4, 1}}) {
        const std::string window = format("strides=[{}], pads=[{},{}], output_padding=[{}]", stride, before, after,
                                          (stride - 1) * (before % 2));
        expect_same_after_lowering("2,5,6", format("5,3,{}", taps), window);
        expect_same_after_lowering("2,6,6", format("6,1,{}", taps), "group=3, " + window);
      }
    }
  }
  expect_same_after_lowering("1,5,4", "5,3,3", "dilations=[3], pads=[2,7]");
  expect_same_after_lowering("2,5,1,1", "5,3,4,4", "strides=[1,2], pads=[1,0,0,2], output_padding=[0,1]");
  expect_same_after_lowering("2,5,3,4,2", "5,3,2,2,2", "strides=[2,2,2]");
  expect_same_after_lowering("2,5,3,4,2", "5,3,4,3,2", "strides=[2,1,2], pads=[1,2,0,2,0,1], output_padding=[1,0,0]");
  expect_same_after_lowering("2,5,4,1", "5,3,2,2", "strides=[2,2]");
  expect_same_after_lowering("2,5,4,6", "5,3,4,3", "strides=[2,3], pads=[1,0,2,1], output_padding=[1,2]");
  expect_same_after_lowering("1,5,4,6", "5,3,3,3", "strides=[2,2], pads=[1,1,1,1], output_padding=[1,1]");
}

TEST(LowerConvTranspose, TakesGroupsOfAnyWidth) {
  const std::string doubling = "strides=[2,2], pads=[1,1,1,1], group=3";
  expect_same_after_lowering("2,3,5,6", "3,1,4,4", doubling);
  expect_same_after_lowering("2,3,5,6", "3,2,4,4", doubling, 6);
  expect_same_after_lowering("2,21,5,6", "21,5,4,3", doubling, 15);
  expect_same_after_lowering("1,3,4,3", "3,1,6,8", "strides=[3,4], pads=[1,2,2,2], group=3");
  expect_same_after_lowering("1,3,1,1", "3,1,4,4", doubling);
  expect_same_after_lowering("1,6,3,4,2", "6,1,4,3,2", "strides=[2,1,2], pads=[1,2,0,1,0,1], group=3");
}

TEST(LowerConvTranspose, LeavesAnInfinityToTheOutputsThatReadIt) {
  std::vector<double> samples(40, 1);
  samples[9] = std::numeric_limits<double>::infinity();
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, 1, 40}, samples)}};
  const ParsedModel parsed = parse("g (f32[1,1,40] x) => (y) { y = ConvTranspose<strides=[2]>(x, f32[1,1,3]{1,2,3}) }");
  ASSERT_TRUE(Rewriter(*parsed.model, {}).run(pixel_shuffle_rules(), Legality::kDecomposable));
  const std::vector<double> result =
      open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 1).run(feed)[0].to_doubles();
  ASSERT_EQ(result.size(), 81);
  for (size_t at = 0; at < result.size(); ++at) EXPECT_EQ(std::isfinite(result[at]), at < 18 || at > 20) << at;
}

TEST(LowerConvTranspose, ComputesNoBorderAroundATinyImage) {
  const RuleCase c{"lower-conv-transpose",
                   "g (f32[N,4,3] x) => (y) { y = ConvTranspose<strides=[2], pads=[1,1]>(x, f32[4,5,4]{...}) }"};
  c.becomes(R"(a = Transpose<perm=[0,2,1]>(x)
      even = ai.cleave.Convolution<channels=5, kernel_shape=[2], pads=[1,0]>(a, f32[1,2,4,16]{...})
      odd = ai.cleave.Convolution<channels=5, kernel_shape=[2], pads=[0,1]>(a, f32[1,2,4,16]{...})
      both = Concat<axis=2>(even, odd)
      s = ai.cleave.PixelShuffle<factors=[2], crops=[0,0]>(both)
      y = Transpose<perm=[0,2,1]>(s))");
  c.with("N,4,3", "N,4,30").becomes(R"(a = Transpose<perm=[0,2,1]>(x)
      both = ai.cleave.Convolution<channels=10, kernel_shape=[2], pads=[1,1]>(a, f32[1,2,4,16]{...})
      s = ai.cleave.PixelShuffle<factors=[2], crops=[1,1]>(both)
      y = Transpose<perm=[0,2,1]>(s))");
}

TEST(LowerConvTranspose, DeclinesWhatWouldNotGain) {
  const RuleCase c{"lower-conv-transpose",
                   "g (f32[1,4,T] x) => (y) { y = ConvTranspose<strides=[5]>(x, f32[4,2,2]{...}) }"};
  c.declines("leave gaps");
  c.with("strides=[5]", "strides=[2], dilations=[2]").declines("leave gaps");
  c.with("strides=[5]", "group=2").with("4,", "10,").declines("many inputs and few outputs");
  c.with("strides=[5]", "strides=[65], group=2").with("2,2]", "2,65]").declines("more than 64 convolutions");
  c.with("strides=[5]", R"(auto_pad="SAME_UPPER")").declines("automatic padding");
}

TEST(LowerDepthToSpace, TakesBothModes) {
  const RuleCase c{"lower-depth-to-space", R"(g (f32[N,H,W,12] x) => (y) {
      p = ai.cleave.Pool<mode="max", kernel_shape=[1,1]>(x)
      t = Transpose<perm=[0,3,1,2]>(p)
      y = DepthToSpace<blocksize=2>(t) })"};
  c.becomes(R"(p = ai.cleave.Pool<mode="max", kernel_shape=[1,1]>(x)
      s = ai.cleave.PixelShuffle<factors=[2,2]>(p)
      y = Transpose<perm=[0,3,1,2]>(s))");
  c.with("blocksize=2", R"(blocksize=2, mode="CRD")").becomes(R"(p = ai.cleave.Pool<mode="max", kernel_shape=[1,1]>(x)
      sorted = Gather<axis=3>(p, i64[12]{0,4,8,1,5,9,2,6,10,3,7,11})
      s = ai.cleave.PixelShuffle<factors=[2,2]>(sorted)
      y = Transpose<perm=[0,3,1,2]>(s))");
  c.with("blocksize=2", R"(blocksize=2, mode="CRD")").with("W,12]", "W,C]").declines("not fixed");
}

}  // namespace
}  // namespace cleave::testing
