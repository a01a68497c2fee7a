// The harness must fail wrong rules, or no test that uses it means anything.
#include "testing/rule_case.h"

#include <gtest/gtest-spi.h>

namespace cleave::testing {
namespace {

// Replaces each node of one operator by whatever `build` makes.
Rules replacing(const OpDef& op, const std::function<Value*(const Node&, Patch&)>& build) {
  return {
      {"test", "", {&op}, [build](const Node& root, Patch& patch) { return patch.replace(root, build(root, patch)); }}};
}

TEST(RuleCase, FailsAWrongEpsilon) {
  const auto with_epsilon = [](double epsilon) {
    const Rules rules = replacing(op::Div, [epsilon](const Node& root, Patch& patch) {
      Value* gain = patch.constant(Tensor::filled(DType::kF32, {8}, 1));
      return patch.add(op::RMSNormalization, {root.input(0), gain}, {{attr::kEpsilon, epsilon}});
    });
    return RuleCase(rules, R"(g (f32[N,8] x) => (y) {
      sq = Mul(x, x)  mean = ReduceMean(sq, [1])  sum = Add(mean, 1e-5)  rms = Sqrt(sum)  y = Div(x, rms) })");
  };
  with_epsilon(1e-5).becomes("y = RMSNormalization(x, f32[8]{1})");
  EXPECT_NONFATAL_FAILURE(with_epsilon(1e-6).becomes("y = RMSNormalization(x, f32[8]{1})"), "attributes");
  EXPECT_NONFATAL_FAILURE(with_epsilon(1e-6).becomes("y = RMSNormalization<epsilon=1e-6>(x, f32[8]{1})"), "answers");
}

TEST(RuleCase, FailsAWrongPermutationOfASquareTensor) {
  const Rules rules = replacing(op::Einsum, [](const Node& root, Patch& patch) {
    return patch.add(op::Transpose, {root.input(0)}, {{attr::kPerm, Ints{1, 2, 0}}});
  });
  const RuleCase c(rules, R"(g (f32[3,3,3] x) => (y) { y = Einsum<equation="abc->bca">(x) })");
  c.becomes("y = Transpose<perm=[1,2,0]>(x)");
  EXPECT_NONFATAL_FAILURE(c.with("bca", "cab").becomes("y = Transpose<perm=[1,2,0]>(x)"), "answers");
}

TEST(RuleCase, FailsANaN) {
  const Rules rules = replacing(op::Abs, [](const Node& root, Patch& patch) {
    Value* square_root = patch.add(op::Sqrt, {root.input(0)});
    return patch.add(op::Mul, {square_root, square_root});
  });
  const RuleCase c(rules, "g (f32[16] x) => (y) { y = Abs(x) }");
  EXPECT_NONFATAL_FAILURE(c.becomes("r = Sqrt(x)  y = Mul(r, r)"), "nan");
}

TEST(RuleCase, FailsASourceThatIsAllNaN) {
  const RuleCase c("remove-identity", "g (f32[4] x) => (y) { n = Mul(x, nan.)  y = Identity(n) }");
  EXPECT_NONFATAL_FAILURE(c.becomes("y = Mul(x, nan.)"), "no finite number");
}

TEST(RuleCase, FailsAWrongExpectation) {
  const RuleCase c("remove-identity", "g (f32[4] x) => (y) { i = Identity(x)  y = Add(i, 1.0) }");
  c.becomes("y = Add(x, 1.0)");
  EXPECT_NONFATAL_FAILURE(c.becomes("y = Add(x, 1.001)"), "expected");
  EXPECT_NONFATAL_FAILURE(c.becomes("y = Sub(x, 1.0)"), "expected Sub");
  EXPECT_NONFATAL_FAILURE(c.declines("anything"), "a rule fired");
  EXPECT_NONFATAL_FAILURE(c.with("Identity", "Neg").declines("anything"), "no reason");
  EXPECT_NONFATAL_FAILURE(c.with("Identity", "Neg").becomes("i = Neg(x)  y = Add(i, 1.0)"), "no rule fired");
}

TEST(RuleCase, FailsARuleThatNeverStops) {
  const Rules rules =
      replacing(op::Neg, [](const Node& root, Patch& patch) { return patch.add(op::Neg, root.inputs()); });
  EXPECT_NONFATAL_FAILURE(RuleCase(rules, "g (f32[4] x) => (y) { y = Neg(x) }").becomes("y = Neg(x)"),
                          "come to an end");
}

}  // namespace
}  // namespace cleave::testing
