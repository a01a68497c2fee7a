#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

// The statement, which takes `a` to `b`, between the Transposes that a lowering adds.
std::string channels_last(std::string_view statement) {
  return format("a = Transpose<perm=[0,2,3,1]>(x)  b = {}  y = Transpose<perm=[0,3,1,2]>(b)", statement);
}

TEST(LowerConv, PacksTheFilters) {
  const RuleCase c{"lower-conv", R"(
    g (f32[N,4,H,W] x, f32[20,4,3,2] w) => (y) {
      y = Conv<strides=[2,1], pads=[1,0,1,1]>(x, f32[20,4,3,2]{...}, f32[20]{...})
    })"};
  const auto lowered = [](std::string_view window) {
    return channels_last(
        format("ai.cleave.Convolution<channels=20, kernel_shape=[3,2], {}>(a, f32[2,3,2,4,16]{{...}}, f32[20]{{...}})",
               window));
  };
  c.becomes(lowered("strides=[2,1], pads=[1,0,1,1]"));
  c.with("f32[20,4,3,2]{...}", "w").declines("not constant");
  c.with("f32", "f16").declines("no kernel for f16");

  const RuleCase same = c.with("pads=[1,0,1,1]", R"(auto_pad="SAME_UPPER")");
  same.declines("depends on the input's size");
  same.with("H,W", "8,W").becomes(lowered("strides=[2,1], pads=[0,0,1,1]"));
  same.with("H,W", "7,W").with("UPPER", "LOWER").becomes(lowered("strides=[2,1], pads=[1,1,1,0]"));
  same.with("strides", "dilations").declines("disagree");
}

TEST(LowerConv, TakesDepthwiseFilters) {
  const RuleCase c{"lower-conv", "g (f32[N,6,9,8] x) => (y) { y = Conv<group=6>(x, f32[6,1,3,2]{...}) }"};
  c.becomes(channels_last("ai.cleave.DepthwiseConvolution<kernel_shape=[3,2]>(a, f32[3,2,6]{...})"));
}

TEST(LowerConv, StartsAPanelForEachGroup) {
  const RuleCase c{"lower-conv", "g (f32[N,6,9,8] x) => (y) { y = Conv<group=3>(x, f32[54,2,3,2]{...}) }"};
  c.becomes(channels_last(
      "ai.cleave.GroupedConvolution<groups=3, channels=54, kernel_shape=[3,2]>(a, f32[6,3,2,2,16]{...})"));
  c.with("[54,2,", "[9,5,").with("N,6,", "N,15,").declines("fewer than 4 outputs, and more than 4 inputs");
}

TEST(LowerConv, TakesEachInputOfANarrowGroupInTurn) {
  const RuleCase c{"lower-conv", "g (f32[N,3,9,8] x) => (y) { y = Conv<group=3>(x, f32[6,1,3,2]{...}, f32[6]{...}) }"};
  const std::string depthwise = "ai.cleave.DepthwiseConvolution<kernel_shape=[3,2]>";
  c.becomes(format(R"(a = Transpose<perm=[0,2,3,1]>(x)
      twice = Gather<axis=3>(a, [0,0,1,1,2,2])
      b = {}(twice, f32[3,2,6]{{...}}, f32[6]{{...}})
      y = Transpose<perm=[0,3,1,2]>(b))",
                   depthwise));
  c.with("N,3,", "N,6,")
      .with("[6,1,", "[6,2,")
      .becomes(format(R"(a = Transpose<perm=[0,2,3,1]>(x)
      even = Gather<axis=3>(a, [0,0,2,2,4,4])
      first = {0}(even, f32[3,2,6]{{...}}, f32[6]{{...}})
      odd = Gather<axis=3>(a, [1,1,3,3,5,5])
      second = {0}(odd, f32[3,2,6]{{...}})
      sum = Add(second, first)
      y = Transpose<perm=[0,3,1,2]>(sum))",
                      depthwise));
}

TEST(LowerConv, DropsTapsThatReadOnlyPadding) {
  const RuleCase c{"lower-conv", R"(g (f32[N,2,5,W] x) => (y) {
      y = Conv<dilations=[5,5], pads=[5,5,5,5]>(x, f32[4,2,3,3]{...}) })"};
  const auto lowered = [](int64_t rows, std::string_view pads) {
    return channels_last(
        format("ai.cleave.Convolution<channels=4, kernel_shape=[{0},3], dilations=[5,5], pads={1}>(a, "
               "f32[1,{0},3,2,16]{{...}})",
               rows, pads));
  };
  c.becomes(lowered(1, "[0,5,0,5]"));
  c.with("[N,2,5,", "[N,2,6,").becomes(lowered(3, "[5,5,5,5]"));
  c.with("[5,5,5,5]", "[10,5,0,5]").becomes(lowered(1, "[0,5,0,5]"));
  c.with("[5,5,5,5]", "[7,5,4,5]").becomes(lowered(2, "[2,5,4,5]"));
}

TEST(LowerConv, UnfoldsAThirdAxisIfTheWindowSlidesAlongIt) {
  const RuleCase c{"lower-conv", "g (f32[N,2,3,5,6] x) => (y) { y = Conv(x, f32[4,2,1,3,3]{...}) }"};
  c.becomes(R"(a = Transpose<perm=[0,2,3,4,1]>(x)
               b = ai.cleave.Convolution<channels=4, kernel_shape=[1,3,3]>(a, f32[1,1,3,3,2,16]{...})
               y = Transpose<perm=[0,4,1,2,3]>(b))");
  const auto unfolded = [](std::string_view settings, int64_t channels) {
    return format(R"(a = Transpose<perm=[0,2,3,4,1]>(x)
                     u = ai.cleave.UnfoldDepth<{}>(a)
                     b = ai.cleave.Convolution<channels=4, kernel_shape=[1,3,3]>(u, f32[1,1,3,3,{},16]{{...}})
                     y = Transpose<perm=[0,4,1,2,3]>(b))",
                  settings, channels);
  };
  c.with("[4,2,1,", "[4,2,2,").becomes(unfolded("depth_window=[2,1,1,0,0], depth_taps=[0,1]", 4));
  c.with("Conv(", "Conv<strides=[2,1,1]>(").becomes(unfolded("depth_window=[1,2,1,0,0], depth_taps=[0]", 2));
  c.with("5,6]", "5,6,7]").with("3,3]", "3,3,3]").declines("more than three axes");
}

constexpr std::string_view kRegion = "a = ai.cleave.NearestUpsample<factors=[1,2]>(image)";

// `call` reads x, which has just left a channels-last region.
RuleCase after_region(std::string_view rule, std::string_view call) {
  return {
      rule,
      format("g (f32[N,6,5,4] image, f32[N,4,6,10] plain) => (y) {{ {}  x = Transpose<perm=[0,3,1,2]>(a)  y = {} }}",
             kRegion, call)};
}

std::string in_region(std::string_view call) {
  return format("{}  b = {}  y = Transpose<perm=[0,3,1,2]>(b)", kRegion, call);
}

TEST(LowerGroupNorm, JoinsARegionBeforeOrAfterIt) {
  const RuleCase c =
      after_region("lower-group-norm", "GroupNormalization<num_groups=2, epsilon=0.1>(x, f32[4]{...}, f32[4]{...})");
  c.becomes(in_region("ai.cleave.GroupNorm<groups=2, epsilon=0.1>(a, f32[4]{...}, f32[4]{...})"));
  c.with(">(x,", ">(plain,").declines("not next to");
  c.with("[N,", "[0,").declines("empty");
  RuleCase("lower-group-norm", R"(
    g (f32[N,4,5,6] x) => (z) {
      y = GroupNormalization<num_groups=2>(x, f32[4]{...}, f32[4]{...})
      z = Conv(y, f32[3,4,1,1]{...})
    })")
      .becomes(channels_last("ai.cleave.GroupNorm<groups=2>(a, f32[4]{...}, f32[4]{...})") +
               " z = Conv(y, f32[3,4,1,1]{...})");
}

TEST(LowerPool, JoinsARegion) {
  const RuleCase c = after_region("lower-pool", "MaxPool<kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(x)");
  c.becomes(in_region(R"(ai.cleave.Pool<mode="max", kernel_shape=[3,3], strides=[2,2], ceil_mode=1>(a))"));
  c.with(">(x)", ">(plain)").declines("not next to");
  c.with("y = ", "y, where = ").with("=> (y)", "=> (y, where)").declines("indices");
  c.with("MaxPool<", "AveragePool<count_include_pad=1, ").declines("ceil_mode");
  const RuleCase even = c.with("MaxPool<kernel_shape=[3,3]", "AveragePool<count_include_pad=1, kernel_shape=[2,2]");
  even.becomes(
      in_region(R"(ai.cleave.Pool<mode="average", kernel_shape=[2,2], strides=[2,2], count_include_pad=1>(a))"));
  even.with("ceil_mode=1", "ceil_mode=1, pads=[0,0,1,0]").declines("ceil_mode");
  after_region("lower-pool", "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(x)")
      .becomes(
          in_region(R"(ai.cleave.Pool<mode="average", kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(a))"));
  after_region("lower-pool", "GlobalAveragePool(x)").becomes(in_region(R"(ai.cleave.Pool<mode="average">(a))"));
}

TEST(LowerResize, TakesOnlyWhatRepeatsPixels) {
  const RuleCase c = after_region("lower-resize", "Resize(x, _, f32[4]{1,1,2,3})");
  const std::string lowered = in_region("ai.cleave.NearestUpsample<factors=[2,3]>(a)");
  const auto in_mode = [&](std::string_view coordinates, std::string_view rounding) {
    return c.with("Resize(",
                  format(R"(Resize<coordinate_transformation_mode="{}", nearest_mode="{}">()", coordinates, rounding));
  };
  c.becomes(lowered);
  c.with("[N,", "[1,").with("f32[4]{1,1,2,3}", "_, [1,4,12,30]").becomes(lowered);
  in_mode("asymmetric", "floor").becomes(lowered);
  in_mode("pytorch_half_pixel", "round_prefer_ceil").becomes(lowered);
  in_mode("asymmetric", "round_prefer_floor").declines("repeat pixels");
  in_mode("half_pixel", "floor").declines("repeat pixels");
  in_mode("align_corners", "floor").declines("repeat pixels");
  c.with("{1,1,2,3}", "{1,1,2.1,3}").declines("whole numbers");
  c.with("{1,1,2,3}", "{1,2,2,3}").declines("only the spatial axes");
  c.with("Resize(", R"(Resize<mode="linear">()").declines("nearest");
}

}  // namespace
}  // namespace cleave::testing
