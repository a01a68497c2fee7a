#include "runtime/registry.h"

#include <gtest/gtest.h>

#include <future>

#include "runtime/session.h"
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

TEST(OperatorRegistry, PassesStringsWithZeroBytes) {
  OperatorRegistry registry;
  const std::vector<std::string> words{std::string("a\0b", 3), ""};
  const Executor::Kernel copy = registry.prepare(only_node(parse("g (string[2] x) => (y) { y = Identity(x) }")));
  EXPECT_EQ(copy(std::vector{Tensor::of_strings({2}, words)})[0].strings(), words);
}

TEST(OperatorRegistry, PassesTypesThatTheRuntimeNumbersDifferently) {
  if (onnxruntime_version() < "1.32") GTEST_SKIP() << "ONNX Runtime 1.27 takes no two-bit tensors through its C API";
  constexpr int kOpsetWithTwoBitTypes = 25;
  OperatorRegistry registry;
  const auto cast = [&](const Tensor& tensor, DType to) {
    const std::string text =
        format("g ({}[4] x) => (y) {{ y = Cast<to={}>(x) }}", tensor.dtype(), static_cast<int>(to));
    return registry.prepare(only_node(parse(text, kOpsetWithTwoBitTypes)))(std::vector{tensor})[0];
  };
  for (const auto& [dtype, values] : {std::pair{DType::kU2, Ints{0, 1, 2, 3}}, {DType::kI2, Ints{-2, -1, 0, 1}}}) {
    const Tensor packed = cast(Tensor::of_ints(DType::kF32, {4}, values), dtype);
    EXPECT_EQ(packed.dtype(), dtype);
    EXPECT_EQ(cast(packed, DType::kF32).to_ints(), values);
  }
}

TEST(RuntimeSession, StopsALoopThatNeverEnds) {
  const ParsedModel parsed = parse(R"(g (f32[1] x) => (y) {
    y = Loop<body=(i64 i, bool go, f32[1] v) => (go, next) { next = Neg(v) }>(_, bool{1}, x) })");
  const RuntimeSession session = RuntimeSession::open_bytes(to_onnx(*parsed.model), {.seconds_per_run = 0.05});
  EXPECT_THROW(session.run({{"x", Tensor::filled(DType::kF32, {1}, 1)}}), TimeoutError);
}

}  // namespace
}  // namespace cleave::testing
