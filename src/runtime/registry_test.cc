#include "runtime/registry.h"

#include <gtest/gtest.h>

#include <future>

#include "testing/models.h"

namespace cleave::testing {
namespace {

const Node& only_node(const ParsedModel& parsed) { return *parsed.model->graph().first(); }

TEST(OperatorRegistry, SharesSessionsAcrossSizesAndThreads) {
  OperatorRegistry registry;
  const auto sum_of_first = [&](int64_t count) {
    const ParsedModel parsed = parse(format("g (f32[{}] x) => (y) {{ y = ReduceSum(x) }}", count));
    const std::vector inputs{Tensor::of_ints(DType::kF32, {count}, iota(1, count + 1))};
    return registry.prepare(only_node(parsed))(inputs)[0].to_ints()[0];
  };
  std::vector<std::future<int64_t>> sums;
  for (int64_t count = 1; count <= 8; ++count) sums.push_back(std::async(std::launch::async, sum_of_first, count));
  for (int64_t count = 1; count <= 8; ++count) EXPECT_EQ(sums[count - 1].get(), count * (count + 1) / 2);
  EXPECT_EQ(registry.session_count(), 1U);

  registry.prepare(only_node(parse("g (f32[2] x) => (y) { y = ReduceSum<keepdims=0>(x) }")));
  registry.prepare(only_node(parse("g (f64[2] x) => (y) { y = ReduceSum(x) }")));
  EXPECT_EQ(registry.session_count(), 3U);
}

TEST(OperatorRegistry, ReportsAMissingKernel) {
  OperatorRegistry registry;
  EXPECT_THROW(registry.prepare(only_node(parse("g (u16[2] x) => (y) { y = Sqrt(x) }"))), Error);
}

TEST(RuntimeSession, StopsALoopThatNeverEnds) {
  const ParsedModel parsed = parse(R"(g (f32[1] x) => (y) {
    y = Loop<body=(i64 i, bool go, f32[1] v) => (go, next) { next = Neg(v) }>(_, bool{1}, x) })");
  const RuntimeSession session = RuntimeSession::open_bytes(to_onnx(*parsed.model), {.seconds_per_run = 0.05});
  EXPECT_THROW(session.run({{"x", Tensor::filled(DType::kF32, {1}, 1)}}), TimeoutError);
}

}  // namespace
}  // namespace cleave::testing
