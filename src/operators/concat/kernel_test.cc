#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(ConcatKernel, JoinsPartsOfAnyWidth) {
  const KernelCase c =
      KernelCase("g (f32[2,N,W] a, f32[2,N,19] b, f32[2,N,1] c) => (y) { y = ai.cleave.Concat(a, b) }").within(0);
  for (const int64_t rows : {0, 1, 1500}) c.matches_body({{"N", rows}, {"W", 7}});
  for (const int64_t width : {0, 16, 5000}) c.matches_body({{"N", 3}, {"W", width}});
  c.with("(a, b)", "(c, a, b, c, c, b, a, b)").matches_body({{"N", 70}, {"W", 8}});
  c.with("(a, b)", "(a, b, _, c)").matches_body({{"N", 5}, {"W", 3}});
  c.with("2,N,", "").matches_body({{"W", 3}});
}

TEST(SplitKernel, CutsPartsOfAnyWidth) {
  const KernelCase c = KernelCase("g (f32[2,N,60] x) => (a, b) { a, b = ai.cleave.Split<widths=[7,53]>(x) }").within(0);
  for (const int64_t rows : {0, 1, 1500}) c.matches_body({{"N", rows}});
  c.with("a, b", "a, b, c, d, e, f, h, i").with("7,53", "1,16,0,8,3,17,2,13").matches_body({{"N", 70}});
  c.with("2,N,", "").matches_body();
}

// The message with which a run on ones of these shapes fails.
std::string failure_of(const std::string& graph, const Ints& a, const Ints& b) {
  const ParsedModel parsed = parse(graph);
  const Feed feed{{"a", Tensor::filled(DType::kF32, a, 1)}, {"b", Tensor::filled(DType::kF32, b, 1)}};
  try {
    open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 1).run(feed);
  } catch (const std::exception& error) {
    return error.what();
  }
  return "";
}

TEST(ConcatKernel, NamesSizesThatDoNotFit) {
  const std::string graph = R"(g (f32[M,V] a, f32[N,W] b) => (y, z) {
      x = ai.cleave.Concat(a, b)
      y, z = ai.cleave.Split<widths=[4,3]>(x) })";
  EXPECT_EQ(failure_of(graph, {5, 2}, {5, 5}), "");
  EXPECT_NE(failure_of(graph, {5, 2}, {6, 5}).find("the second part"), std::string::npos);
  EXPECT_NE(failure_of(graph, {5, 2}, {5, 4}).find("a last axis of 7"), std::string::npos);
}

TEST(LowerConcat, TakesOnlyManyShortRows) {
  const RuleCase c{"lower-concat", "g (f32[300,24] a, f32[300,24] b) => (y) { y = Concat<axis=1>(a, b, a) }"};
  c.becomes("y = ai.cleave.Concat(a, b, a)");
  c.with("axis=1", "axis=0").does_not_match();
  c.with("[300,24]", "[30,24]").declines("too small");
  c.with("[300,24]", "[3,2400]").declines("too small");
  c.with("[300,24] b", "[300,W] b").declines("short rows");
  c.with("(a, b, a)", "(a, b, a, b, a, b, a, b, a)").declines("2 to 8 parts");
  c.with("f32", "f64").declines("no kernel");
}

TEST(LowerSplit, TakesOnlyManyShortRows) {
  const RuleCase c{"lower-split", "g (f32[N,300,24] x) => (a, b) { a, b = Split<axis=2>(x, [20,4]) }"};
  c.becomes("a, b = ai.cleave.Split<widths=[20,4]>(x)");
  c.with("axis=2>(x, [20,4]", "axis=1>(x, [200,100]").does_not_match();
  c.with("[20,4]", "[24,0]").declines("short rows");
}

}  // namespace
}  // namespace cleave::testing
