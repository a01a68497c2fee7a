#include <algorithm>
#include <cmath>

#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

// Winograd's transforms round more than a plain sum does. See docs/kernels.md.
constexpr double kWinogradError = 2e-5;

// `taps` is the kernel's shape, such as "3,3". The residual fits if the window keeps the image's size.
KernelCase convolution(int64_t inputs, int64_t outputs, std::string_view taps, std::string_view attributes,
                       std::string_view operands = "x, w, b") {
  return KernelCase(format(R"(
    g (f32[N,H,W,{0}] x, f32[{2},{3},{0},16] w, f32[{1}] b, f32[N,H,W,{1}] r,
       f32[{0}] gain, f32[{0}] shift, f32[N,{0}] t) => (y) {{
      y = ai.cleave.Convolution<channels={1}, kernel_shape=[{3}], {4}>({5})
    }})",
                           inputs, outputs, (outputs + 15) / 16, taps, attributes, operands));
}

Sizes images(int64_t batch, int64_t height, int64_t width) { return {{"N", batch}, {"H", height}, {"W", width}}; }

constexpr std::string_view kNormalised =
    R"(norm_groups=3, norm_epsilon=1e-5, norm_activation="swish", norm_activation_alpha=1.0)";

TEST(ConvolutionKernel, SlidesAnyWindow) {
  convolution(3, 20, "7,7", "strides=[2,2], pads=[3,3,3,3]").matches_body(images(2, 17, 13));
  convolution(5, 16, "2,3", "strides=[3,1], dilations=[2,3], pads=[0,4,2,1]").matches_body(images(1, 9, 8));
  convolution(17, 33, "3,3", "strides=[2,2], pads=[0,0,1,1]").matches_body(images(3, 8, 7));
  convolution(1, 1, "3,3", R"(pads=[1,1,1,1], activation="tanh")", "x, w, _, r")
      .within(2e-5)
      .matches_body(images(2, 1, 1));
  convolution(19, 5, "1,1", "strides=[2,2]").matches_body(images(2, 5, 6));
  convolution(19, 5, "1,1", "pads=[2,0,0,1]").matches_body(images(1, 2, 3));
  convolution(19, 48, "1,1", R"(activation="relu")", "x, w, b, r").matches_body(images(2, 5, 6));
}

TEST(ConvolutionKernel, GathersDilatedTapsInsideTheImageAndAtItsEdges) {
  for (const int64_t inputs : {1, 3, 13, 35}) {
    const KernelCase c = convolution(inputs, 20, "2,4", "strides=[1,2], dilations=[3,2], pads=[3,5,4,9]");
    c.matches_body(images(2, 9, 21));
    c.matches_body(images(2, 1, 1));
    c.with("[3,5,4,9]", "[0,0,0,0]").matches_body(images(1, 6, 11));
  }
}

TEST(ConvolutionKernel, ReadsWideRowsWithoutGathering) {
  for (const int64_t outputs : {1, 8, 12, 16, 24, 29, 70}) {
    const KernelCase c = convolution(3, outputs, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r");
    c.matches_body(images(2, 90, 31));
    // A small layer takes its rows more directly, and narrower ones too.
    for (const int64_t width : {8, 31}) c.matches_body(images(2, 5, width));
  }
  convolution(3, 96, "4,4", "strides=[4,4]").matches_body(images(2, 9, 101));  // No padding.
  convolution(5, 20, "3,2", "strides=[5,3], dilations=[2,1], pads=[7,0,1,9]").matches_body(images(1, 23, 70));
  convolution(4, 20, "3,1", "pads=[1,40,1,40]").matches_body(images(1, 3, 2));                    // Mostly padding.
  convolution(24, 24, "3,3", "strides=[2,2], pads=[1,1,1,1]").matches_body(images(1, 61, 2001));  // Inner rectangles.
  convolution(6, 7, "3,3", format("pads=[1,1,1,1], {}", kNormalised), "x, w, b, _, gain, shift, t")
      .matches_body(images(2, 4, 27));
  convolution(1, 40, "10", "strides=[5], pads=[3,0]").with("N,H,W", "N,W").matches_body({{"N", 2}, {"W", 90'001}});
  convolution(3, 20, "2,2", R"(pads=[0,0,1,1], activation="program", program=[17,0,1], program_parameters=[1.0,0.0])",
              "x, w, b, _, _, _, _, _, _, _, r")
      .matches_body(images(2, 9, 40));
}

TEST(ConvolutionKernel, ReadsDilatedRowsWithoutGathering) {
  for (const int64_t outputs : {2, 8, 13, 70}) {
    const KernelCase c =
        convolution(13, outputs, "3,3", R"(dilations=[2,4], pads=[2,4,2,4], activation="relu")", "x, w, b, r");
    c.matches_body(images(2, 7, 31));
    c.with(R"("relu")", R"("gelu")").matches_body(images(1, 3, 9));
    convolution(3, outputs, "3", "dilations=[64], pads=[128,0]")
        .with("N,H,W", "N,W")
        .matches_body({{"N", 2}, {"W", 3001}});
  }
  convolution(40, 3, "2,5", "strides=[2,3], dilations=[1,2]").matches_body(images(1, 9, 101));  // Dot products.
  convolution(12, 20, "3,3", format("dilations=[3,3], pads=[3,3,3,3], {}", kNormalised), "x, w, b, _, gain, shift, t")
      .matches_body(images(2, 8, 27));
}

TEST(ConvolutionKernel, TakesAFewOutputsAsDotProducts) {
  for (const int64_t outputs : {1, 2, 3, 4})
    convolution(37, outputs, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r")
        .within(kWinogradError)
        .matches_body(images(2, 5, 31));
  convolution(33, 1, "5,5", format("strides=[2,1], pads=[2,2,2,2], {}", kNormalised), "x, w, b, _, gain, shift, t")
      .matches_body(images(2, 6, 27));
  convolution(32, 1, "7", "pads=[3,3]").with("N,H,W", "N,W").matches_body({{"N", 1}, {"W", 9001}});
  convolution(32, 2, "3,5", "dilations=[1,2]").matches_body(images(1, 5, 12));  // Gathered patches.
}

TEST(ConvolutionKernel, TakesOnePanelInRunsOfAnOddLength) {
  for (const int64_t outputs : {6, 16})
    convolution(3, outputs, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r").matches_body(images(2, 5, 27));
}

TEST(ConvolutionKernel, SplitsADeepWindowInsideATap) {
  convolution(501, 20, "3,3", "strides=[2,2], pads=[1,1,1,1]").matches_body(images(2, 7, 9));
}

TEST(ConvolutionKernel, TakesOneAxisOrThree) {
  convolution(6, 20, "3", "strides=[2], pads=[1,1]").with("N,H,W", "N,W").matches_body({{"N", 2}, {"W", 15}});
  convolution(1, 20, "1,5,5", "pads=[0,2,2,0,2,2]").with("N,H,W", "N,3,H,W").matches_body(images(2, 6, 7));
}

TEST(ConvolutionKernel, TakesAnEmptyBatch) {
  convolution(20, 20, "3,3", "pads=[1,1,1,1]").matches_body(images(0, 9, 9));
}

TEST(ConvolutionKernel, WinogradTakesRaggedTilesAndChannels) {
  const KernelCase c =
      convolution(69, 41, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r").within(kWinogradError);
  for (const int64_t side : {13, 14, 15, 16}) c.matches_body(images(2, side, 29 - side));
  for (const int64_t side : {85, 86, 87, 88, 89}) c.matches_body(images(1, 18, side));
  c.with(R"("relu")", R"("gelu")").matches_body(images(1, 13, 14));
  c.with("[1,1,1,1]", "[0,3,2,0]").with("b, r)", "_)").matches_body(images(1, 14, 13));
}

TEST(ConvolutionKernel, WinogradReadsPixelsInPlace) {
  for (const int64_t outputs : {7, 16, 41}) {
    const KernelCase c = convolution(48, outputs, "3,3", "pads=[1,1,1,1]").within(kWinogradError);
    for (const int64_t side : {13, 14, 15, 16}) c.matches_body(images(2, side, 45 - side));
    c.matches_body(images(90, 4, 3));
    // Whole tiles lie in the padding.
    c.with("[1,1,1,1]", "[9,0,0,11]").matches_body(images(2, 14, 13));
    c.with("[1,1,1,1]", "[0,9,11,0]").matches_body(images(2, 14, 13));
  }
  convolution(128, 137, "3,3", "strides=[2,2], pads=[4,1,0,9]").within(kWinogradError).matches_body(images(2, 45, 47));
  convolution(64, 41, "5,5", "pads=[2,3,2,1]").within(kWinogradError).matches_body(images(2, 19, 22));
}

TEST(ConvolutionKernel, WinogradTakesEachSchedule) {
  const auto same_size = [](int64_t inputs, int64_t outputs) {
    return convolution(inputs, outputs, "3,3", "pads=[1,1,1,1]", "x, w, b, r").within(kWinogradError);
  };
  // Sides of 8 suit only the small tiles, and multiples of 6 the large.
  same_size(530, 70).matches_body(images(1, 8, 8));   // Several blocks of input channels.
  same_size(32, 64).matches_body(images(1, 11, 11));  // So few tiles that the threads share out the channels.
  same_size(270, 70).matches_body(images(2, 18, 18));
  same_size(16, 70).matches_body(images(40, 8, 8));  // Several blocks of tiles.
  same_size(64, 70).matches_body(images(1, 72, 78));
  same_size(16, 70).matches_body(images(270, 8, 8));  // Stored weights, and a block for each thread.
  same_size(64, 20).matches_body(images(3, 114, 120));
}

TEST(ConvolutionKernel, WinogradTakesAStrideOfTwo) {
  const KernelCase c =
      convolution(133, 137, "3,3", R"(strides=[2,2], pads=[1,1,1,1], activation="swish")").within(kWinogradError);
  for (const int64_t side : {45, 46, 47, 48}) c.matches_body(images(2, side, 93 - side));
  c.matches_body(images(40, 4, 4));  // Tiles of two.
  c.with("[1,1,1,1]", "[0,0,1,1]").matches_body(images(1, 48, 64));
  c.with("[1,1,1,1]", "[4,0,0,9]").matches_body(images(1, 60, 56));
  c.matches_body(images(4, 128, 128));  // Stored weights.
  const std::string normalised = format("strides=[2,2], pads=[1,1,1,1], {}", kNormalised);
  convolution(270, 128, "3,3", normalised, "x, w, b, _, gain, shift, t")
      .within(kWinogradError)
      .matches_body(images(2, 39, 48));
}

TEST(ConvolutionKernel, WinogradTakesWindowsOfTwoAndFive) {
  for (const KernelCase& plain : {convolution(133, 137, "2,2", "pads=[0,1,1,0]", "x, w, b, r"),
                                  convolution(69, 41, "5,5", "pads=[2,3,2,1]", "x, w, b, r")}) {
    const KernelCase c = plain.within(kWinogradError);
    for (const int64_t side : {17, 18, 19, 20}) c.matches_body(images(2, side, 41 - side));
    c.matches_body(images(60, 2, 2));  // Tiles of two.
  }
}

TEST(ConvolutionKernel, WinogradTakesThePhasesOfADilation) {
  const KernelCase c =
      convolution(70, 72, "3,3", R"(dilations=[2,2], pads=[2,2,2,2], activation="swish")", "x, w, b, r")
          .within(kWinogradError);
  c.matches_body(images(2, 15, 22));
  c.with("[2,2], pads=[2,2,2,2]", "[12,1], pads=[12,1,12,1]").matches_body(images(1, 41, 16));
  c.with("[2,2], pads=[2,2,2,2]", "[3,4], pads=[7,1,0,9]").with("b, r)", "_)").matches_body(images(1, 23, 30));
  // It has fewer rows than phases.
  c.with("[2,2], pads=[2,2,2,2]", "[9,2], pads=[0,2,0,2]").with("b, r)", "_)").matches_body(images(3, 20, 60));
  const std::string_view operands = "x, w, b, _, gain, shift, t";
  convolution(69, 72, "3,3", format("dilations=[2,2], pads=[2,2,2,2], {}", kNormalised), operands)
      .within(kWinogradError)
      .matches_body(images(2, 15, 22));
}

TEST(ConvolutionKernel, Upsamples) {
  const KernelCase c = convolution(67, 40, "3,3", "pads=[1,1,1,1], upsample=2").within(kWinogradError);
  c.matches_body(images(2, 7, 6));
  c.matches_body(images(1, 33, 35));
  c.matches_body(images(2, 9, 26));
  c.matches_body(images(1, 1, 1));
  c.with("[1,1,1,1]", "[1,1,0,3]").matches_body(images(1, 7, 6));
  c.with("[1,1,1,1]", "[2,0,1,1]").matches_body(images(1, 7, 6));
}

TEST(ConvolutionKernel, NormalisesBeforeItPads) {
  const std::string padded = format("pads=[1,1,1,1], {}", kNormalised);
  const std::string_view operands = "x, w, b, _, gain, shift, t";
  convolution(39, 40, "3,3", padded, operands).within(kWinogradError).matches_body(images(2, 13, 11));
  convolution(39, 40, "3,3", padded + ", upsample=2", operands).within(kWinogradError).matches_body(images(2, 5, 7));
  convolution(6, 7, "3,3", padded, operands).matches_body(images(2, 4, 5));
  convolution(39, 7, "1,1", kNormalised, "x, w, b, r, gain, shift").matches_body(images(3, 4, 5));
}

TEST(ConvolutionKernel, WinogradLeavesANanToTheOutputsThatReadIt) {
  constexpr int64_t kSide = 16;
  constexpr int64_t kChannels = 32;
  const ParsedModel parsed = parse(R"(
    g (f32[1,16,16,32] x) => (y) {
      y = ai.cleave.Convolution<channels=32, kernel_shape=[3,3], pads=[1,1,1,1], activation="relu">(x, f32[2,3,3,32,16]{...})
    })");
  std::vector<double> pixels(kSide * kSide * kChannels, 1);
  pixels[(5 * kSide + 5) * kChannels] = std::nan("");
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, kSide, kSide, kChannels}, pixels)}};
  for (const std::string& name : instruction_sets()) {
    const std::vector<double> result = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed)[0].to_doubles();
    for (int64_t pixel = 0; pixel < kSide * kSide; ++pixel) {
      const int64_t y = pixel / kSide;
      const int64_t x = pixel % kSide;
      const bool reads_it = std::abs(y - 5) <= 1 && std::abs(x - 5) <= 1;
      EXPECT_EQ(std::isnan(result[pixel * kChannels]), reads_it) << name << " at " << y << ", " << x;
    }
  }
}

// `inputs` and `outputs` are those of each group.
KernelCase grouped(int64_t groups, int64_t inputs, int64_t outputs, std::string_view taps, std::string_view attributes,
                   std::string_view operands) {
  return KernelCase(format(R"(
    g (f32[N,H,W,{0}] x, f32[{2},{3},{4},16] w, f32[{1}] b, f32[N,H,W,{1}] r) => (y) {{
      y = ai.cleave.GroupedConvolution<groups={5}, channels={1}, kernel_shape=[{3}], {6}>({7})
    }})",
                           groups * inputs, groups * outputs, groups * ((outputs + 15) / 16), taps, inputs, groups,
                           attributes, operands));
}

TEST(GroupedKernel, TakesGroupsOfAnyWidth) {
  grouped(3, 16, 16, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r").matches_body(images(2, 9, 19));
  grouped(2, 5, 64, "3,3", "pads=[1,1,1,1]", "x, w, b, r").matches_body(images(1, 9, 11));
  grouped(5, 4, 4, "3,3", R"(pads=[1,1,1,1], activation="hard_swish")", "x, w, _, r").matches_body(images(1, 7, 7));
  grouped(2, 21, 70, "1,1", R"(activation="gelu")", "x, w, b").matches_body(images(1, 5, 3));
  grouped(7, 1, 5, "5,2", "strides=[2,3], dilations=[1,2], pads=[4,0,1,2]", "x, w").matches_body(images(2, 7, 30));
  grouped(2, 6, 9, "4", "pads=[3,0]", "x, w, b, r").with("N,H,W", "N,W").matches_body({{"N", 3}, {"W", 9}});
  grouped(2, 6, 9, "3,3", "pads=[1,1,1,1]", "x, w").matches_body(images(0, 4, 4));
}

TEST(GroupedKernel, CutsItsOutputsIntoStripsAndItsPixelsIntoBlocks) {
  for (const int64_t outputs : {7, 12, 17, 24, 25, 40, 56}) {
    grouped(3, 24, outputs, "3,3", R"(pads=[1,1,1,1], activation="swish")", "x, w, b, r").matches_body(images(2, 3, 7));
    grouped(2, 3, outputs, "1,1", R"(activation="gelu")", "x, w, b, r").matches_body(images(2, 17, 15));
  }
  // Whole tiles read only padding.
  grouped(2, 6, 8, "3,3", "pads=[4,20,4,0]", "x, w, b").matches_body(images(1, 2, 3));
}

TEST(GroupedKernel, KeepsAnInfinityWithinItsGroup) {
  // The odd last input of each group lies beside the first of the next.
  const KernelCase odd = grouped(2, 3, 5, "1,1", "pads=[0,0,0,0]", "x, w").with("N,H,W", "1,1,2");
  const std::vector<double> pixels{1, 2, 3, HUGE_VAL, 5, 6, 1, 2, -HUGE_VAL, 4, 5, 6};
  odd.given({{"x", Tensor::of_doubles(DType::kF32, {1, 1, 2, 6}, pixels)}}).matches_body();
}

TEST(GroupedKernel, TakesGroupsOfFourAndEight) {
  for (const auto& [groups, size] : {std::pair{2, 4}, {18, 4}, {3, 8}, {7, 8}}) {
    for (const int64_t width : {1, 14, 16, 23}) {
      grouped(groups, size, size, "3,3", R"(pads=[1,1,1,1], activation="swish")", "x, w, b, r")
          .matches_body(images(2, 5, width));
      grouped(groups, size, size, "3,3", R"(strides=[3,2], dilations=[2,1], pads=[5,4,0,9], activation="relu")", "x, w")
          .matches_body(images(1, 6, width));
    }
  }
}

KernelCase depthwise(int64_t channels, std::string_view taps, std::string_view attributes, std::string_view operands) {
  return KernelCase(format(R"(
    g (f32[N,H,W,{0}] x, f32[{1},{0}] w, f32[{0}] b, f32[N,H,W,{0}] r) => (y) {{
      y = ai.cleave.DepthwiseConvolution<kernel_shape=[{1}], {2}>({3})
    }})",
                           channels, taps, attributes, operands));
}

TEST(DepthwiseKernel, SlidesAnyWindow) {
  depthwise(37, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r").matches_body(images(2, 9, 19));
  depthwise(3, "5,2", R"(strides=[2,3], dilations=[1,2], pads=[4,0,1,2], activation="hard_swish")", "x, w")
      .matches_body(images(2, 7, 30));
  depthwise(64, "7,7", "pads=[3,3,3,3]", "x, w, b").matches_body(images(1, 40, 2));
  depthwise(20, "4", "pads=[3,0]", "x, w, b, r").with("N,H,W", "N,W").matches_body({{"N", 3}, {"W", 9}});
  depthwise(20, "3,3", "pads=[1,1,1,1]", "x, w").matches_body(images(0, 4, 4));
  for (const int64_t width : {1, 2})
    depthwise(20, "31,1", "pads=[15,0,15,0]", "x, w, b, r").matches_body(images(2, 45, width));
}

TEST(DepthwiseKernel, SlidesAlongThreeAxes) {
  const auto over_volumes = [](std::string_view taps, std::string_view window, std::string_view operands) {
    depthwise(19, taps, window, operands).with("N,H,W", "N,5,H,W").matches_body(images(2, 4, 11));
  };
  over_volumes("3,3,3", "pads=[1,1,1,1,1,1]", "x, w, b, r");
  over_volumes("2,1,5", "strides=[2,1,2], dilations=[3,1,1], pads=[4,0,2,1,0,2]", "x, w");
}

TEST(DepthwiseKernel, TakesEachRunOfTaps) {
  for (const auto& [size, stride] :
       {std::pair{3, 1}, {3, 2}, {5, 1}, {5, 2}, {7, 1}, {7, 2}, {9, 1}, {11, 1}, {13, 1}, {15, 2}}) {
    const std::string window = format("strides=[{0},{0}], pads=[1,{1},0,{2}]", stride, size / 2, size + 9);
    for (const int64_t width : {1, 7, 35})
      depthwise(19, format("2,{}", size), window, "x, w, b").matches_body(images(2, 3, width));
  }
  depthwise(600, "3", R"(pads=[1,1], activation="swish")", "x, w, b, r")
      .with("N,H,W", "N,W")
      .matches_body({{"N", 1}, {"W", 45}});
}

TEST(DepthwiseKernel, TakesWholeLinesOfPixelsThatCrowdTheCache) {
  for (const int64_t width : {1, 6, 19}) {
    depthwise(128, "3,3", R"(pads=[1,1,1,1], activation="relu")", "x, w, b, r").matches_body(images(2, 4, width));
    depthwise(256, "3,3", "strides=[2,2], pads=[1,1,1,1]", "x, w").matches_body(images(1, 5, width));
  }
}

TEST(DepthwiseKernel, CopiesSlabsOfSuchPixelsForALargeWindow) {
  depthwise(128, "7,7", R"(pads=[3,3,3,3], activation="gelu")", "x, w, b, r").matches_body(images(2, 41, 60));
  depthwise(256, "5,9", "strides=[2,1], dilations=[1,2], pads=[9,0,1,20]", "x, w").matches_body(images(1, 6, 5));
  depthwise(128, "31", R"(pads=[15,15], activation="program", program=[17,0,1], program_parameters=[1.0,0.0])",
            "x, w, b, _, _, _, _, _, _, _, r")
      .with("N,H,W", "N,W")
      .matches_body({{"N", 2}, {"W", 50}});
}

KernelCase over_signal(int64_t inputs, int64_t outputs, int64_t taps, int64_t dilation, std::string_view operands) {
  const int64_t reach = (taps - 1) * dilation;
  const std::string window = format("dilations=[{}], pads=[{},{}]", dilation, reach / 2, reach - reach / 2);
  return convolution(inputs, outputs, std::to_string(taps), window, operands)
      .with("N,H,W", "N,W")
      .within(kWinogradError);
}

TEST(ConvolutionKernel, WinogradTakesSignalsWithAnyWindow) {
  for (const int64_t taps : {2, 3, 4, 5, 7, 9, 11}) {
    for (const int64_t dilation : {1, 3})
      over_signal(69, 75, taps, dilation, "x, w, b, r").matches_body({{"N", 2}, {"W", 430 + taps}});
  }
  over_signal(128, 130, 7, 1, "x, w").matches_body({{"N", 1}, {"W", 90}});  // Shared out by channels.
  over_signal(32, 32, 7, 2, "x, w").matches_body({{"N", 1}, {"W", 2001}});  // Several blocks.
  over_signal(64, 64, 7, 2, "x, w").with("[6,6]", "[0,1700]").matches_body({{"N", 1}, {"W", 40}});
  convolution(64, 64, "1,7", "pads=[0,3,0,3]", "x, w, b, r").within(kWinogradError).matches_body(images(2, 3, 50));
}

TEST(ConvolutionKernel, WinogradTakesSignalsWithAStride) {
  for (const auto& [taps, stride] : {std::pair{3, 2}, {4, 2}, {5, 2}, {7, 3}, {8, 4}, {15, 2}, {11, 2}}) {
    const KernelCase c = over_signal(133, 140, taps, 1, "x, w, b").with("pads=", format("strides=[{}], pads=", stride));
    for (const int64_t rest : {0, 3}) c.matches_body({{"N", 2}, {"W", 480 * stride + rest}});
  }
  // The cache holds only one point of these inputs, and the outputs take several rounds.
  over_signal(600, 300, 3, 1, "x, w, b").with("pads=", "strides=[2], pads=").matches_body({{"N", 1}, {"W", 1403}});
  over_signal(128, 128, 4, 1, "x, w, b, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, gain, shift")
      .with("pads=", R"(input_activation="relu", strides=[2], pads=)")
      .matches_body({{"N", 2}, {"W", 901}});
}

TEST(ConvolutionKernel, WinogradTakesAWindowThatSlidesOnlyDown) {
  const auto down = [](std::string_view taps, std::string_view window, std::string_view operands) {
    return convolution(64, 70, taps, window, operands).within(kWinogradError);
  };
  for (const int64_t width : {1, 3, 17}) {
    down("7,1", "pads=[3,0,3,0]", "x, w, b, r").matches_body(images(2, 61, width));
    down("3,1", "dilations=[2,1], pads=[0,0,5,0]", "x, w").matches_body(images(2, 201, width));
  }
  // The first is as wide as the image, and the others nearly are.
  down("5,3", "pads=[1,0,2,0]", "x, w, b").matches_body(images(2, 150, 3));
  down("5,3", "pads=[1,0,2,1]", "x, w, b").matches_body(images(2, 150, 3));
  down("5,3", "pads=[1,0,2,0]", "x, w, b").matches_body(images(2, 150, 4));
}

TEST(ConvolutionKernel, WinogradRunsAProgramOnADilatedSignal) {
  // A block has all the phases of the small dilations, and one of the large.
  for (const int64_t dilation : {3, 12, 17}) {
    over_signal(64, 40, 7, dilation, "x, w, b, _, _, _, _, _, _, _, r")
        .with("pads=", R"(activation="program", program=[17,0,1], program_parameters=[1.0,0.0], pads=)")
        .matches_body({{"N", 2}, {"W", 1301}});
  }
}

TEST(ConvolutionKernel, WinogradLeavesANanInASignalToTheOutputsThatReadIt) {
  constexpr int64_t kLength = 400;
  constexpr int64_t kChannels = 64;
  const ParsedModel parsed = parse(R"(
    g (f32[1,400,64] x) => (y) {
      y = ai.cleave.Convolution<channels=64, kernel_shape=[7], pads=[3,3]>(x, f32[4,7,64,16]{...})
    })");
  std::vector<double> samples(kLength * kChannels, 1);
  samples[101 * kChannels] = std::nan("");
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, kLength, kChannels}, samples)}};
  for (const std::string& name : instruction_sets()) {
    const std::vector<double> result = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed)[0].to_doubles();
    for (int64_t at = 0; at < kLength; ++at)
      EXPECT_EQ(std::isnan(result[at * kChannels]), std::abs(at - 101) <= 3) << name << " at " << at;
  }
}

// The last window ends before the last sample, which a tile reads all the same.
TEST(ConvolutionKernel, WinogradIgnoresANanThatNoStridedWindowReads) {
  constexpr int64_t kLength = 2000;
  constexpr int64_t kChannels = 128;
  const ParsedModel parsed = parse(R"(
    g (f32[1,2000,128] x) => (y) {
      y = ai.cleave.Convolution<channels=128, kernel_shape=[3], strides=[2]>(x, f32[8,3,128,16]{...})
    })");
  std::vector<double> samples(kLength * kChannels, 1);
  samples.back() = std::nan("");
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {1, kLength, kChannels}, samples)}};
  for (const std::string& name : instruction_sets()) {
    const std::vector<double> result = open_with_kernels(to_onnx(*parsed.model), name, 1).run(feed)[0].to_doubles();
    EXPECT_TRUE(std::ranges::all_of(result, [](double value) { return std::isfinite(value); })) << name;
  }
}

TEST(ConvolutionKernel, ScalesItsInputBeforeItPads) {
  const std::string_view operands = "x, w, b, _, _, _, _, _, _, _, _, _, _, _, _, _, _, _, gain, shift";
  const std::string activation = R"(input_activation="leaky_relu", input_activation_alpha=0.1)";
  const KernelCase pointwise = convolution(39, 24, "1,1", activation, operands);
  pointwise.matches_body(images(3, 4, 5));
  pointwise.with("f32[39] gain", "f32[N,1,1,39] gain").with("gain, shift)", "gain)").matches_body(images(3, 4, 5));
  pointwise.with("f32[39] gain", "f32[1,1,1,39] gain").matches_body(images(3, 4, 5));
  convolution(39, 40, "3,3", "pads=[1,1,1,1], " + activation, operands)
      .within(kWinogradError)
      .matches_body(images(2, 13, 11));
  over_signal(64, 40, 5, 2, operands)
      .with("pads=", activation + ", pads=")
      .with("f32[64] gain", "f32[N,1,64] gain")
      .matches_body({{"N", 2}, {"W", 301}});
}

}  // namespace
}  // namespace cleave::testing
