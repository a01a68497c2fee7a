#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FoldChannelOrderIntoConv, TakesOnlyPermutationsOfTheChannels) {
  const RuleCase c{"fold-channel-order-into-conv", R"(
    g (f32[N,3,3,3] x) => (y) { turned = Gather<axis=1>(x, [1,2,0])  y = Conv(turned, f32[3,3,2,2]{...}) })"};
  c.becomes("y = Conv(x, f32[3,3,2,2]{...})");
  c.with("[1,2,0]", "[1,1,0]").declines("each channel once");
  c.with("f32[N,3,", "f32[N,4,").declines("each channel once");
  c.with("Conv(turned, f32[3,3,", "Conv<group=3>(turned, f32[3,1,").declines("groups");
  c.with("axis=1", "axis=2").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
