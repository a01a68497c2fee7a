// The 4-bit kernels, on weights that the compiler has rounded. Their bodies get the same integers.
#include <random>

#include "operators/linear/linear.h"
#include "rewrite/rewriter.h"
#include "targets/cpu/int4_layers.h"
#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

Rules to_int4(const std::vector<Tensor>& inputs = {}) {
  const auto quantise = [inputs](const Node& root, Patch& patch) {
    const MatrixProducts products(root.graph().model(), 1);
    return patch.replace(root, add_rotated_layer(patch, root, int4_weights({root, {}}, inputs, products)));
  };
  return {{"quantise", "", {&op::Linear}, quantise, RuleKind::kQuantisation, /*may_grow_file=*/true}};
}

// In `operands`, W stands for a matrix of weights.
std::string int4_source(int64_t k, int64_t columns, const std::string& operands, std::string_view activation = "none") {
  return format(R"(g (f32[M,{0}] x, f32[{1}] b, f32[M,{1}] r) => (y) {{
    y = ai.cleave.Linear<channels={1}, activation="{3}">({2}) }})",
                k, columns, replaced(operands, "W", format("f32[{},{},16]{{...}}", (columns + 15) / 16, k)),
                activation);
}

void check_int4(const std::string& graph) {
  // The first two multiply the codes where they lie, and the others expand them.
  for (const int64_t rows : {1, 2, 3, 37}) KernelCase(graph).rewritten_by(to_int4()).matches_body({{"M", rows}});
}

TEST(Int4Kernels, TakeAnyShape) {
  check_int4(int4_source(64, 32, "x, W"));
  check_int4(int4_source(200, 70, "x, W, b, r", "relu"));
  check_int4(int4_source(96, 1100, "x, W, b"));
}

TEST(Int4Kernels, Gate) { check_int4(int4_source(300, 210, "x, W, b, r, W", "relu")); }

TEST(Int4Kernels, CutALongK) { check_int4(int4_source(50'000, 20, "x, W, b, r")); }

// The largest codes and the largest bytes fill the 16 bits in which a CPU without VNNI adds them.
TEST(Int4Kernels, NoSumSaturates) {
  const KernelCase c{R"(g (f32[M,64] x, u8[1,8,16,4] w, f32[1,16] s, i32[1,16] sums, u8[1,2,16] blocks) => (y) {
    y = ai.cleave.LinearInt4<channels=16, quantiser="static", input_scale=0.001>(
        x, w, _, _, _, _, _, s, sums, _, _, _, _, _, _, _, blocks) })"};
  // The codes are 15 above their zero point, or 15 below it. The step is 8.
  for (const auto& [codes, block, weight] : {std::tuple(0xFF, 0x08, 120), {0x00, 0xF8, -120}}) {
    for (const int64_t rows : {1, 4}) {
      for (const double x : {-1.0, 1.0}) {
        c.with("input_scale", "input_zero_point=128, input_scale")
            .given({{"x", Tensor::filled(DType::kF32, {rows, 64}, x)},
                    {"w", Tensor::filled(DType::kU8, {1, 8, 16, 4}, codes)},
                    {"sums", Tensor::filled(DType::kI32, {1, 16}, 64 * weight)},
                    {"blocks", Tensor::filled(DType::kU8, {1, 2, 16}, block)}})
            .matches_body({{"M", rows}});
      }
    }
  }
}

// Rows that lie near a subspace of eight dimensions, as a model's activations tend to.
Tensor correlated_rows(int64_t count, int64_t k, uint32_t seed) {
  constexpr int64_t kDirections = 8;
  std::mt19937 fixed;
  std::mt19937 random(seed);
  std::normal_distribution<double> normal;
  std::vector<double> directions(kDirections * k);
  for (double& element : directions) element = normal(fixed);
  std::vector<double> rows(count * k);
  for (int64_t row = 0; row < count; ++row) {
    for (int64_t direction = 0; direction < kDirections; ++direction) {
      const double amount = normal(random);
      for (int64_t i = 0; i < k; ++i) rows[row * k + i] += amount * directions[direction * k + i] + normal(random) / 20;
    }
  }
  return Tensor::of_doubles(DType::kF32, {count, k}, rows);
}

double error_after(const Rules& rules, const Tensor& x) {
  const ParsedModel parsed = parse(int4_source(x.shape()[1], 48, "x, W"));
  Feed feed{{"x", x}};
  feed.merge(make_feed(parsed.model->graph(), {.sizes = {{"M", x.shape()[0]}}}));
  const auto run = [&] { return open_with_kernels(to_onnx(*parsed.model), "portable", 1).run(feed).front(); };
  const Tensor exact = run();
  Rewriter(*parsed.model, {}).run(rules, Legality::kDecomposable);
  return compare(exact, run()).relative_l2;
}

TEST(Int4Weights, CompensationCutsTheErrorOnOtherRowsOfTheSameKind) {
  const Tensor x = correlated_rows(100, 200, 1);
  const double nearest = error_after(to_int4(), x);
  // The best uniform grid of 16 steps for normally distributed numbers has 0.107, and blocks do better.
  EXPECT_LT(nearest, 0.095);
  EXPECT_LT(error_after(to_int4({correlated_rows(1030, 200, 2), correlated_rows(7, 200, 3)}), x), nearest / 2.5);
  // Too few rows, or constant ones, must not make it worse.
  EXPECT_LT(error_after(to_int4({correlated_rows(2, 200, 2)}), x), nearest * 1.05);
  EXPECT_EQ(error_after(to_int4({Tensor::filled(DType::kF32, {5, 200}, 0)}), x), nearest);
}

}  // namespace
}  // namespace cleave::testing
