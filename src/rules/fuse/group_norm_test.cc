#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseGroupNorm, FusesTheExportersSpelling) {
  const RuleCase c{"fuse-group-norm, fold-affine-into-group-norm", R"(
    g (f32[N,6,H,W] x) => (y) {
      grouped = Reshape(x, [0,2,-1])
      normed  = InstanceNormalization<epsilon=0.01>(grouped, f32[2]{...}, f32[2]{...})
      shape   = Shape(x)
      image   = Reshape(normed, shape)
      scaled  = Mul(image, f32[6,1,1]{...})
      y       = Add(f32[1,6,1,1]{...}, scaled)
    })"};
  c.becomes("y = GroupNormalization<num_groups=2, epsilon=0.01>(x, f32[6]{...}, f32[6]{...})");
  c.with("=> (y)", "=> (y, normed)").declines("used outside");
  c.with("[N,6,H,W]", "[2,6,4,4]").with("[0,2,-1]", "[1,2,-1]").declines("keep the batch");
  c.with("[N,6,H,W]", "[1,6,2,2]")
      .with("[0,2,-1]", "[0,4,-1]")
      .with("f32[2]", "f32[4]")
      .declines("do not make 4 groups");
  c.with("[N,6,H,W]", "[1,6,2,3]").with("normed, shape", "normed, [1,6,6]").with("6,1,1]", "6,1]").becomes(R"(
      grouped = Reshape(x, [0,2,-1])  flat = Reshape(grouped, [1,6,6])
      y = GroupNormalization<num_groups=2, epsilon=0.01>(flat, f32[6]{...}, f32[6]{...}))");
}

TEST(FoldAffineIntoGroupNorm, TakesOnlyWhatVariesByChannel) {
  const RuleCase c{"fold-affine-into-group-norm", R"(
    g (f32[N,4,4,4] x) => (y) {
      normed = GroupNormalization<num_groups=2>(x, f32[4]{...}, f32[4]{...})
      y      = Mul(normed, f32[4,1,1]{...})
    })"};
  c.becomes("y = GroupNormalization<num_groups=2>(x, f32[4]{...}, f32[4]{...})");
  c.with("f32[4,1,1]{...}", "0.5").becomes("y = GroupNormalization<num_groups=2>(x, f32[4]{...}, f32[4]{...})");
  c.with("[4,1,1]", "[4]").declines("by channel alone");
  c.with("[4,1,1]", "[1,1,4,1,1]").declines("by channel alone");
  c.with("f32[4,1,1]{...}", "inf.").declines("not finite");
  c.with("=> (y)", "=> (y, normed)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
