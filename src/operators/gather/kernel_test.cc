#include "testing/kernel_case.h"
#include "testing/rule_case.h"

namespace cleave::testing {
namespace {

TEST(GatherKernel, TakesAnyAxisAndIndices) {
  const KernelCase c =
      KernelCase("g (f32[N,5,3] x) => (y) { y = ai.cleave.Gather<axis=1>(x, i64[2,3]{4,0,-1,-5,2,2}) }").within(0);
  for (const int64_t batch : {0, 1, 3000}) c.matches_body({{"N", batch}});
  c.with("[N,5,3]", "[N,5]").matches_body({{"N", 7}});
  c.with("axis=1", "axis=0").matches_body({{"N", 5}});
  c.with("i64[2,3]{4,0,-1,-5,2,2}", "i64[]{3}").matches_body({{"N", 2}});
}

TEST(GatherKernel, NamesAnIndexThatIsOutOfRange) {
  const ParsedModel parsed = parse("g (f32[2,5] x, i64[1] at) => (y) { y = ai.cleave.Gather<axis=1>(x, at) }");
  const RuntimeSession session = open_with_kernels(to_onnx(*parsed.model), instruction_sets().front(), 1);
  for (const int64_t index : {5, -6}) {
    const Feed feed{{"x", Tensor::filled(DType::kF32, {2, 5}, 1)}, {"at", Tensor::list(Ints{index})}};
    try {
      session.run(feed);
      ADD_FAILURE() << "it took " << index;
    } catch (const std::exception& error) {
      EXPECT_NE(std::string(error.what()).find(format("an index is {}", index)), std::string::npos) << error.what();
    }
  }
}

TEST(LowerGather, TakesOnlyManyShortRuns) {
  const RuleCase c{"lower-gather", "g (f32[3000,5,1] x) => (y) { y = Gather<axis=1>(x, [4,0,-1]) }"};
  c.becomes("y = ai.cleave.Gather<axis=1>(x, [4,0,-1])");
  c.with("5,1]", "5,64]").declines("long runs");
  c.with("[3000,", "[30,").declines("too small");
  c.with("f32", "f64").declines("no kernel");
  c.with("[4,0,-1]", "i32[3]{4,0,-1}").declines("not i64");
}

TEST(LowerExpand, TakesOnlyCopiesOfEachFloat) {
  const RuleCase c{"lower-expand", "g (f32[3000,1,1] x) => (y) { y = Expand(x, [1,1,3]) }"};
  c.becomes("y = ai.cleave.Gather<axis=2>(x, [0,0,0])");
  c.with("[1,1,3]", "[1,2,3]").does_not_match();
  c.with("[1,1,3]", "[1,1,300]").does_not_match();
}

TEST(LowerStridedSlice, TakesFixedIndicesAlongOneAxis) {
  const RuleCase c{"lower-strided-slice", "g (f32[3000,7] x) => (y) { y = Slice(x, [1], [99], [1], [2]) }"};
  c.becomes("y = ai.cleave.Gather<axis=1>(x, [1,3,5])");
  c.with("[1], [99], [1], [2]", "[-1], [-99], [1], [-3]").becomes("y = ai.cleave.Gather<axis=1>(x, [6,3,0])");
  c.with(",7]", ",W]").declines("fixed indices");
  c.with(",7]", ",7,64]").declines("long runs");
  c.with("[2])", "[1])").does_not_match();
}

}  // namespace
}  // namespace cleave::testing
