#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

// 13 channels are expanded to `channels`, and projected to 13 again.
KernelCase inverted_bottleneck(int64_t channels, int64_t taps) {
  return KernelCase(format(R"(
    g (f32[N,H,W,13] x, f32[{1},{1},{0}] w, f32[{0}] b, f32[{2},1,1,13,16] up, f32[{0}] c, f32[1,1,1,{0},16] down,
       f32[13] d) => (y) {{
      y = ai.cleave.SeparableConvolution<
          kernel_shape=[{1},{1}], pads=[{3},{3},{3},{3}], expansion_program=[8,0,0],
          expansion_program_parameters=[1.0,0.0], program=[1,0,0, 17,5,-1], program_parameters=[1.0,0.0, 0.5,0.0],
          projected_channels=13>(x, w, b, x, up, c, down, d)
    }})",
                           channels, taps, (channels + 15) / 16, taps / 2));
}

KernelCase with_mean(const KernelCase& block) {
  return block.with("projected_channels=13>(x, w, b, x, up, c, down, d)", "output_mean=1>(x, w, b, _, up, c)")
      .with("(y)", "(y, mean)")
      .with("y = ", "y, mean = ");
}

Sizes pictures(int64_t batch, int64_t height, int64_t width) { return {{"N", batch}, {"H", height}, {"W", width}}; }

TEST(SeparableKernel, TakesEachTiling) {
  for (const auto& [channels, sizes] : {std::pair{72, pictures(1, 1, 1)},
                                        {72, pictures(0, 5, 5)},
                                        {300, pictures(1, 7, 7)},        // Slabs, and a pass for the projection.
                                        {72, pictures(1, 70, 45)},       // Bands, and a ring that wraps around.
                                        {200, pictures(3, 9, 12)},       // An image for each task.
                                        {100, pictures(1, 3, 1500)}}) {  // Parts of rows.
    for (const int64_t taps : {3, 5}) {
      inverted_bottleneck(channels, taps).matches_body(sizes);
      with_mean(inverted_bottleneck(channels, taps)).matches_body(sizes);
    }
  }
}

TEST(SeparableKernel, SlidesAnyWindow) {
  const KernelCase c = inverted_bottleneck(40, 3).with("b, x, up", "b, _, up");
  for (const Sizes& sizes : {pictures(2, 9, 8), pictures(1, 90, 301)}) {
    c.with("pads=[1,1,1,1]", "strides=[2,2], pads=[0,0,1,1]").matches_body(sizes);
    c.with("pads=[1,1,1,1]", "strides=[5,4], dilations=[1,2], pads=[0,3,2,0]").matches_body(sizes);
    c.with("pads=[1,1,1,1]", "dilations=[3,1], pads=[60,1,0,700]").matches_body(pictures(1, 4, 5));
  }
  c.with("N,H,W", "N,W")
      .with("3,3", "3")
      .with(",1,1,13", ",1,13")
      .with("1,1,1,40", "1,1,40")
      .with("[1,1,1,1]", "[2,0]")
      .matches_body({{"N", 2}, {"W", 3000}});
  c.with("3,3", "3,1").with("[1,1,1,1]", "[2,0,0,0]").matches_body(pictures(2, 300, 1));
}

TEST(SeparableKernel, NeedsNoExpansion) {
  const KernelCase c = inverted_bottleneck(13, 3);
  for (const Sizes& sizes : {pictures(2, 9, 8), pictures(1, 60, 700)}) {
    c.with("up, c, down", "_, _, down").matches_body(sizes);
    with_mean(c).with("b, _, up, c)", "_)").matches_body(sizes);
  }
}

TEST(SeparableKernel, MayUseTheTiles) {
  inverted_bottleneck(72, 3)
      .with("projected_channels", "tiles=1, projected_channels")
      .within(1e-4)
      .on_tiles()
      .matches_body(pictures(2, 9, 12));
}

TEST(SeparableKernel, ReadsOperandsInEachStage) {
  for (const auto& [channels, sizes] :
       {std::pair{300, pictures(2, 7, 7)}, {72, pictures(1, 70, 45)}, {100, pictures(2, 3, 1500)}}) {
    const KernelCase c =
        inverted_bottleneck(channels, 3)
            .with("f32[13] d",
                  format("f32[13] d, f32[{0}] slopes, f32[N,H,W,{0}] gate, f32[N,1,1,1] by_image", channels))
            .with("[8,0,0]", "[21,0,1]")
            .with("[1,0,0, 17,5,-1]", "[17,0,2, 15,5,3]")
            .with("projected_channels",
                  "projection_program=[17,0,4], projection_program_parameters=[1.0,0.0], projected_channels");
    for (const std::string last : {"x", "d"})
      c.with("down, d)", format("down, d, _, _, slopes, gate, by_image, {})", last)).matches_body(sizes);
  }
}

}  // namespace
}  // namespace cleave::testing
