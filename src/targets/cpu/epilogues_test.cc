#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FuseBias, TakesOnlyWhatVariesByChannel) {
  const RuleCase c{"fuse-bias", R"(
    g (f32[4,5] x) => (y) {
      p = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...})
      y = Add(f32[1,4]{...}, p)
    })"};
  const std::string_view fused = "y = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...}, f32[4]{...})";
  c.becomes(fused);
  c.with("f32[1,4]{...}", "0.5").becomes(fused);
  c.with("16]{...})", "16]{...}, f32[4]{...})").becomes(fused);
  c.with("[1,4]", "[4,1]").does_not_match();
  c.with("[1,4]", "[1,1,4]").does_not_match();
  c.with("=4>", R"(=4, activation="relu">)").declines("before the activation");
  c.with("16]{...})", "16]{...}, _, _, f32[1,5,16]{...})").declines("before the activation");
  c.with("=> (y)", "=> (y, p)").declines("used outside");
}

TEST(FuseResidual, TakesOnlyTheSameShape) {
  const RuleCase c{"fuse-residual", R"(
    g (f32[T,5] x, f32[T,4] r) => (y) {
      p    = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...})
      late = Neg(r)
      y    = Add(p, late)
    })"};
  c.becomes("late = Neg(r)  y = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...}, _, late)");
  c.with("[T,4]", "[S,4]").declines("not known to be");
  c.with("[T,4]", "[1,4]").declines("not known to be");
  c.with("p, late", "p, p").declines("used outside");
  c.with("16]{...})", "16]{...}, _, r)").declines("residual already");
  const RuleCase activated = c.with("=4>", R"(=4, activation="relu">)");
  activated.declines("before the activation");
  activated.with("16]{...})", "16]{...}, _, _, f32[1,5,16]{...})").becomes(R"(
    late = Neg(r)
    y = ai.cleave.Linear<channels=4, activation="relu">(x, f32[1,5,16]{...}, _, late, f32[1,5,16]{...}))");
}

TEST(FuseActivation, KeepsItsParameters) {
  const RuleCase c{"fuse-activation", R"(
    g (f32[T,5] x, f32[] limit) => (y) {
      p = ai.cleave.Linear<channels=4>(x, f32[1,5,16]{...})
      y = Relu(p)
    })"};
  const auto with_activation = [](std::string_view activation) {
    return format("y = ai.cleave.Linear<channels=4, activation={}>(x, f32[1,5,16]{{...}})", activation);
  };
  c.becomes(with_activation(R"("relu")"));
  c.with("Relu(p)", "Clip(p, -1.0, 6.0)")
      .becomes(with_activation(R"("clip", activation_alpha=-1.0, activation_beta=6.0)"));
  c.with("Relu", "LeakyRelu<alpha=0.3>").becomes(with_activation(R"("leaky_relu", activation_alpha=0.3)"));
  c.with("Relu", "HardSigmoid")
      .becomes(with_activation(R"("hard_sigmoid", activation_alpha=0.2, activation_beta=0.5)"));
  c.with("Relu", R"(Gelu<approximate="tanh">)").becomes(with_activation(R"("gelu_tanh")"));
  const RuleCase reshaped = c.with("y = Relu(p)", "r = Reshape(p, [-1,2])  y = Relu(r)");
  reshaped.becomes(replaced(with_activation(R"("relu")"), "y =", "p =") + "  y = Reshape(p, [-1,2])");
  reshaped.with("=> (y)", "=> (y, r)").declines("used outside");
  c.with("Relu(p)", "Clip(p, limit)").declines("not constant");
  c.with("=4>", R"(=4, activation="tanh">)").declines("activation already");
  c.with("16]{...})", "16]{...}, _, _, f32[1,5,16]{...})").declines("activation already");
  c.with("=> (y)", "=> (y, p)").declines("used outside");
}

TEST(ClampBeforePool, MovesOnlyWhatCommutesWithTheMaximum) {
  const RuleCase c{"clamp-before-pool", R"(
    g (f32[N,6,7,5] x) => (y) {
      p = ai.cleave.Convolution<channels=4, kernel_shape=[1,1]>(x, f32[1,1,1,5,16]{...})
      m = ai.cleave.Pool<mode="max", kernel_shape=[2,2], pads=[1,0,0,1]>(p)
      y = Relu(m)
    })"};
  const std::string moved = R"(
      p = ai.cleave.Convolution<channels=4, kernel_shape=[1,1], activation="relu">(x, f32[1,1,1,5,16]{...})
      y = ai.cleave.Pool<mode="max", kernel_shape=[2,2], pads=[1,0,0,1]>(p))";
  c.becomes(moved);
  c.with("Relu(m)", "Clip(m, -0.5, 0.5)")
      .becomes(replaced(moved, R"("relu")", R"("clip", activation_alpha=-0.5, activation_beta=0.5)"));
  c.with(R"("max")", R"("average")").does_not_match();
  c.with("[1,0,0,1]", "[1,0,0,2]").declines("only padding");
  c.with("pads", "dilations=[1,9], pads")
      .with("[1,0,0,1]", "[0,1,0,1]")
      .with("6,7,5", "6,8,5")
      .declines("only padding");
  c.with("[1,1]>", R"([1,1], activation="tanh">)").declines("activation already");
  c.with("=> (y)", "=> (y, m)").declines("used outside");
  c.with("=> (y)", "=> (y, p)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
