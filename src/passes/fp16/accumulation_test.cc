#include "passes/fp16/accumulation.h"

#include <gtest/gtest.h>

#include "testing/models.h"

namespace cleave {
namespace {

// For a node whose operands are all ones.
double error_of_ones(const std::string& inputs, const std::string& statement) {
  const ParsedModel parsed = testing::parse(format("g ({}) => (y) {{ y = {} }}", inputs, statement), 21);
  const Node& node = *parsed.model->graph().first();
  std::vector<Tensor> operands;
  for (const Value* input : node.inputs())
    operands.push_back(Tensor::filled(DType::kF32, to_ints(input->shape()).value(), 1));
  return sample_accumulation(node, operands).value().error;
}

// A sum of ones is exact up to 2048, and there it stops.
TEST(Accumulation, CountsTheTermsOfEachKindOfProduct) {
  EXPECT_EQ(error_of_ones("f32[3,2048] a, f32[2048,5] b", "MatMul(a, b)"), 0);
  EXPECT_EQ(error_of_ones("f32[2,3,2050] a, f32[2050] b", "MatMul(a, b)"), 2);
  EXPECT_EQ(error_of_ones("f32[2050,3] a, f32[5,2050] b", "Gemm<transA=1, transB=1, alpha=2.0>(a, b)"), 4);
  EXPECT_EQ(error_of_ones("f32[2,512,4,4] a, f32[6,256,3,3] b", "Conv<group=2>(a, b)"), 256 * 9 - 2048);
  EXPECT_EQ(error_of_ones("f32[1,600,4,4] a, f32[600,2,4,4] b", "ConvTranspose<strides=[2,2]>(a, b)"), 600 * 4 - 2048);
}

}  // namespace
}  // namespace cleave
