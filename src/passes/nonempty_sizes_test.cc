#include "passes/nonempty_sizes.h"

#include <gtest/gtest.h>

#include "testing/models.h"

namespace cleave::testing {
namespace {

// The least values of the sizes of x, once `statements` are known to run.
Ints least_sizes(std::string_view statements) {
  const ParsedModel parsed = parse(format("g (f32[B,2,H,W] x, bool c) => (y) {{ {} }}", statements));
  learn_nonempty_sizes(parsed.model->graph());
  Ints least;
  for (const Dim size : parsed.model->graph().inputs().front()->shape()) least.push_back(size.lower_bound());
  return least;
}

TEST(LearnNonemptySizes, OnlyFromNodesThatWouldFail) {
  EXPECT_EQ(least_sizes("y = Relu(x)"), (Ints{0, 2, 0, 0}));
  EXPECT_EQ(least_sizes("y = Conv<pads=[1,2,1,2]>(x, f32[2,2,3,3]{...})"), (Ints{0, 2, 1, 0}));
  EXPECT_EQ(least_sizes("y = Reshape(x, [0,2,-1])"), (Ints{1, 2, 0, 0}));
  EXPECT_EQ(least_sizes("y = Reshape(x, [-1,2])"), (Ints{0, 2, 0, 0}));
  EXPECT_EQ(least_sizes("y = If<then_branch=() => (a) { a = Reshape(x, [0,-1]) }, else_branch=() => (x) {}>(c)"),
            (Ints{0, 2, 0, 0}));
}

}  // namespace
}  // namespace cleave::testing
