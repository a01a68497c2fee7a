#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(FoldTransposeIntoDense, ReordersTheWeightsOfWholeImages) {
  const RuleCase c{"fold-transpose-into-dense", R"(
    g (f32[N,2,3,4] x) => (y) {
      image = Transpose<perm=[0,2,3,1]>(x)
      rows  = Reshape(image, [-1,24])
      y     = MatMul(rows, f32[24,24]{...})
    })"};
  c.becomes("rows = Flatten(x)  y = MatMul(rows, f32[24,24]{...})");
  c.with("MatMul", "Gemm<transB=1>").becomes("rows = Flatten(x)  y = Gemm<transB=1>(rows, f32[24,24]{...})");
  c.with("y     = MatMul(rows", "r = Relu(rows)  y = MatMul(r")
      .becomes("rows = Flatten(x)  r = Relu(rows)  y = MatMul(r, f32[24,24]{...})");
  c.with("y     = MatMul(rows", "r = Mul(rows, f32[24]{...})  y = MatMul(r").does_not_match();
  c.with("[0,2,3,1]", "[2,0,3,1]").declines("moves the batch");
  c.with("[-1,24]", "[-1,12]").with("f32[24,24]", "f32[12,5]").declines("one whole image");
  c.with("=> (y)", "=> (y, image)").declines("read elsewhere");
  c.with("=> (y)", "=> (y, rows)").declines("used outside");
}

}  // namespace
}  // namespace cleave::testing
