#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

KernelCase padding(std::string_view attributes) {
  return KernelCase(format("g (f32[N,H,W,C] x) => (y) {{ y = ai.cleave.Pad<{}>(x) }}", attributes)).within(0);
}

Sizes images(int64_t batch, int64_t height, int64_t width, int64_t channels) {
  return {{"N", batch}, {"H", height}, {"W", width}, {"C", channels}};
}

TEST(PadKernel, HasEveryModeAlongEveryAxis) {
  for (const std::string mode : {"constant", "edge", "reflect", "wrap"}) {
    for (const std::string pads : {"0,0,0,0,0,0,0,0", "0,0,0,0,0,0,0,4", "0,2,1,0,0,0,3,0", "1,0,0,0,1,0,0,0",
                                   "0,1,0,2,0,1,0,0", "1,2,3,4,1,2,3,4"}) {
      const KernelCase c = padding(format(R"(pads=[{}], mode="{}", fill=-1.5)", pads, mode));
      c.matches_body(images(2, 3, 4, 5));
      c.matches_body(images(3, 41, 37, 19));
    }
    padding(format(R"(pads=[0,1,2,0,0,0,3,0], mode="{}")", mode)).matches_body(images(2, 3, 4, 1));
  }
}

TEST(PadKernel, Crops) {
  for (const std::string pads : {"0,0,0,-3,0,0,0,-7", "0,-1,-2,0,-1,-3,0,0", "0,2,-1,-4,0,-1,1,9", "0,0,0,-19,0,0,0,0"})
    padding(format("pads=[{}]", pads)).matches_body(images(3, 41, 37, 19));
}

TEST(PadKernel, TakesRowsShorterThanAVector) {
  for (const std::string pads : {"0,0,0,1,0,0,0,0", "0,0,0,-1,0,0,0,0", "0,0,3,2,0,0,-2,-1", "0,0,-3,-1,0,1,40,3"}) {
    for (const int64_t channels : {1, 2, 5, 15})
      padding(format("pads=[{}], fill=3.0", pads)).matches_body(images(2, 30, 100, channels));
  }
}

TEST(PadKernel, TakesOneAxisAndEmptyInputs) {
  padding(R"(pads=[200,199], mode="reflect")").with("N,H,W,", "").matches_body({{"C", 5000}});
  padding("pads=[0,1,0,0,0,2,0,1], fill=2.0").matches_body(images(2, 0, 3, 4));
  padding("pads=[0,1,0,0,0,2,0,1], fill=2.0").matches_body(images(2, 3, 3, 0));
  padding(R"(pads=[0,1,1,0,0,1,1,0], mode="edge")").matches_body(images(0, 3, 3, 4));
}

TEST(LowerPad, TakesFixedAmounts) {
  const RuleCase c{"lower-pad", R"(g (f32[N,30,24] x, f32[] value) => (y) {
      y = Pad<mode="constant">(x, [0,1,0,0,2,4], 0.5) })"};
  c.becomes("y = ai.cleave.Pad<pads=[0,1,0,0,2,4], fill=0.5>(x)");
  c.with("constant", "reflect")
      .with(", 0.5", "")
      .becomes(R"(y = ai.cleave.Pad<pads=[0,1,0,0,2,4], mode="reflect">(x))");
  c.with("0.5", "value").declines("not constant");
  c.with("2,4]", "2,-4]").declines("crops");
  c.with("[N,", "[1,").declines("too small");
  c.with("f32", "f64").with(", 0.5", "").declines("no kernel");
}

TEST(LowerSlice, TakesFixedDistancesFromTheEnds) {
  const RuleCase c{"lower-slice", "g (f32[N,30,24] x) => (y) { y = Slice(x, [1,-20], [99,-1], [1,2]) }"};
  c.becomes("y = ai.cleave.Pad<pads=[0,-1,-4,0,0,-1]>(x)");
  // An axis of a free size may be shorter than what is cut off.
  c.with("[1,2]", "[0,2]").declines("fixed amounts");
  c.with("[1,2]", "[1,2], [1,2]").does_not_match();
  c.with("[N,", "[1,").declines("too small");
}

}  // namespace
}  // namespace cleave::testing
