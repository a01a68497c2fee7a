#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(RebuildShapeArithmetic, ReadsSizesFromTheInput) {
  const RuleCase c{"rebuild-shape-arithmetic", R"(
    g (f32[B,4,H,W] x) => (y) {
      inner  = Relu(x)
      shape  = Shape(inner)
      batch  = Gather(shape, [0])
      height = Gather(shape, 2)
      width  = Gather(shape, 3)
      area   = Mul(width, height)
      pixels = Unsqueeze(area, [0])
      y      = Concat<axis=0>(batch, pixels, [4])
    })"};
  c.becomes(R"(batch = Shape<end=1>(x)  height = Shape<start=2, end=3>(x)  width = Shape<start=3>(x)
               area = Mul(height, width)  y = Concat<axis=0>(batch, area, [4]))");
  c.with("Unsqueeze(area", "Unsqueeze(height").with("pixels, [4]", "[4], pixels").becomes("y = Shape<end=3>(x)");
  c.with("Unsqueeze(area", "Unsqueeze(height")
      .with("pixels, [4]", "[4], pixels")
      .at_opset(13)
      .becomes("shape = Shape(x)  y = Slice(shape, [0], [3])");
  c.with("Unsqueeze(area", "Unsqueeze(width").becomes("shape = Shape(x)  y = Gather(shape, [0,3,1])");
}

TEST(RebuildShapeArithmetic, ReadsANewSizeWhereItFirstAppears) {
  const RuleCase c{"rebuild-shape-arithmetic", R"(
    g (f32[N] x) => (y) { half = Slice(x, [1], [99], [0], [2])  a = Relu(half)  b = Neg(a)  y = Shape(b) })"};
  c.becomes("half = Slice(x, [1], [99], [0], [2])  y = Shape(half)");
  c.with("Shape(b)", "Shape(half)").does_not_match();
}

TEST(RebuildShapeArithmetic, SpendsANodeOnlyToFreeAnInnerValue) {
  const RuleCase c{"rebuild-shape-arithmetic",
                   "g (f32[N,4] x) => (y, a) { p = MatMul(x, f32[4,8]{...})  a = Relu(p)  y = Shape(p) }"};
  c.becomes("p = MatMul(x, f32[4,8]{...})  a = Relu(p)  rows = Shape<end=1>(x)  y = Concat<axis=0>(rows, [8])");
  c.with("(y, a)", "(y, a, p)").declines("more nodes");
}

}  // namespace
}  // namespace cleave::testing
