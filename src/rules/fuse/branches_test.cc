#include "rewrite/rewriter.h"
#include "rules/fuse/fuse.h"
#include "testing/models.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(MergeBranches, NeedsOneWindowToHoldTheOther) {
  const RuleCase c{"merge-branches", R"(
    g (f32[N,4,9,8] x) => (y) {
      small = Conv<strides=[2,2]>(x, f32[6,4,1,1]{...}, f32[6]{...})
      large = Conv<strides=[2,2], pads=[1,2,1,2]>(x, f32[6,4,3,5]{...})
      y     = Add(small, large)
    })"};
  const std::string merged = "y = Conv<strides=[2,2], pads=[1,2,1,2]>(x, f32[6,4,3,5]{...}, f32[6]{...})";
  const auto with_small = [&](std::string_view window, std::string_view taps) {
    return c.with("[2,2]>(x, f32[6,4,1,1]", format("[2,2], {}>(x, f32[6,4,{}]", window, taps));
  };
  c.becomes(merged);
  c.with("Add", "Sub").becomes(merged);
  with_small("pads=[1,2,0,2], dilations=[1,2]", "2,3").becomes(merged);
  with_small("pads=[2,0,0,0]", "3,1").declines("neither window holds");
  with_small("pads=[0,0,1,0]", "1,1").declines("differ in size");
  c.with("pads=[1,2,1,2]", "pads=[1,2,3,2], dilations=[2,1]").declines("neither window holds");
  c.with("[6,4,1,1]{...}, f32[6]{...}", "[1,4,1,1]{...}").declines("channels or groups");
  c.with("[2,2]>(x, f32[6,4,1,1]", "[2,2], group=2>(x, f32[6,2,1,1]").declines("channels or groups");
  c.with("[2,2]>(x", "[9,9]>(x").declines("strides differ");
  c.with("=> (y)", "=> (y, small)").declines("used outside");
  c.with("] x)", "] x, f32[N,4,9,8] z)").with("[2,2]>(x", "[2,2]>(z").does_not_match();
}

constexpr std::string_view kWithShortcut = R"(
    g (f32[N,4,5,4] x) => (y) {
      c = Conv<pads=[1,1,1,1], group=2>(x, f32[4,2,3,3]{...})
      s = BatchNormalization(x, f32[4]{2,-1,3,0.5}, f32[4]{1,0,-1,2}, f32[4]{0,1,2,-1}, f32[4]{1,2,3,4})
      y = Add(s, c)
    })";

TEST(MergeBranches, TakesAScaledShortcut) {
  const RuleCase c{"merge-branches", std::string(kWithShortcut)};
  const std::string merged = "y = Conv<pads=[1,1,1,1], group=2>(x, f32[4,2,3,3]{...}, f32[4]{...})";
  c.becomes(merged);
  c.with("Add", "Sub").becomes(merged);
  c.with("Add(s, c)", "Sub(c, s)").becomes(merged);
  c.with("{0,1,2,-1}", "{0,1000,2,-1}").declines("lose precision");
  c.with("y = Add(s, c)", "t = Mul(x, f32[4]{1,2,3,4})  y = Add(t, c)").declines("does not vary by channel");
  c.with("group=2>(x, f32[4,2,", "group=1>(x, f32[1,4,").declines("changes the channels");
}

TEST(MergeBranches, TakesTheInputItselfOnlyBesideADepthwiseConvolution) {
  const RuleCase c{"merge-branches", R"(
    g (f32[N,4,7] x) => (y) {
      c = Conv<pads=[2,0], group=4>(x, f32[4,1,3]{...})
      y = Add(c, x)
    })"};
  c.becomes("y = Conv<pads=[2,0], group=4>(x, f32[4,1,3]{...})");
  c.with("group=4>(x, f32[4,1,", "group=1>(x, f32[4,4,").does_not_match();
}

TEST(MergeBranches, KeepsAShortcutOutOfWeightsThatWillBeQuantised) {
  const ParsedModel parsed = parse(kWithShortcut);
  EXPECT_FALSE(Rewriter(*parsed.model, {}).run(branch_rules(Products::kQuantised), Legality::kDecomposable));
  EXPECT_TRUE(Rewriter(*parsed.model, {}).run(branch_rules(Products::kFullWidth), Legality::kDecomposable));
}

}  // namespace
}  // namespace cleave::testing
