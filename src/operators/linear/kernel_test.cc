#include <limits>

#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

// The lanes after the last column hold noise here, which shows that they reach no output.
KernelCase linear(int64_t depth, int64_t columns, std::string_view operands, std::string_view activation = "none") {
  return KernelCase(format(R"(
    g (f32[M,{0}] x, f32[{2},{0},16] w, f32[{1}] b, f32[M,{1}] r, f32[{2},{0},16] gw, f32[{1}] gb) => (y) {{
      y = ai.cleave.Linear<channels={1}, activation="{4}">({3})
    }})",
                           depth, columns, (columns + 15) / 16, operands, activation));
}

TEST(LinearKernel, CoversEveryShapeOfTile) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 6, 7, 13}) {
    for (const int64_t columns : {16, 32, 48, 80}) linear(7, columns, "x, w, b, r", "relu").matches_body({{"M", rows}});
  }
}

TEST(LinearKernel, TakesAnySize) {
  for (const int64_t columns : {1, 15, 17, 70}) {
    // Few rows make a tiny product, which is not planned.
    for (const int64_t rows : {9, 9001}) linear(1, columns, "x, w, b, r", "relu").matches_body({{"M", rows}});
  }
  linear(33, 20, "x, w").matches_body({{"M", 0}});
  linear(33, 20, "x, w, _, r").with("[M,", "[2,3,M,").matches_body({{"M", 5}});
  linear(33, 20, "x, w, b").with("[M,", "[").matches_body();
}

TEST(LinearKernel, TakesAFewLastColumnsAsDotProducts) {
  for (const int64_t columns : {1, 2, 3, 4, 19}) {
    for (const int64_t rows : {1, 7, 25}) linear(501, columns, "x, w, b, r", "relu").matches_body({{"M", rows}});
  }
  linear(9000, 2, "x, w, b, r", "gelu").matches_body({{"M", 70}});  // Several parts of K.
}

TEST(LinearKernel, TakesOnePanelTwoTermsAtATime) {
  for (const int64_t columns : {5, 8, 9, 16}) {
    for (const int64_t k : {1, 2, 37}) {
      for (const int64_t rows : {1, 4, 13, 16}) linear(k, columns, "x, w, b, r", "relu").matches_body({{"M", rows}});
    }
  }
  linear(9001, 10, "x, w, b, r", "gelu").matches_body({{"M", 70}});  // Several parts of K.
}

TEST(LinearKernel, AnOddLastTermReadsNothingOfTheNextRow) {
  const std::vector<double> rows{1, 2, 3, std::numeric_limits<double>::infinity(), 5, 6};
  linear(3, 16, "x, w").given({{"x", Tensor::of_doubles(DType::kF32, {2, 3}, rows)}}).matches_body({{"M", 2}});
}

TEST(LinearKernel, DotProductsLeaveANanToItsOwnRow) {
  std::vector<double> rows(303, 1);
  rows[101] = std::numeric_limits<double>::quiet_NaN();
  // With weights of noise, the one sum that is left could cancel, and have any relative error.
  const std::vector<double> weights(size_t{101} * 16, 0.5);
  linear(101, 1, "x, w, b", "relu")
      .given({{"x", Tensor::of_doubles(DType::kF32, {3, 101}, rows)},
              {"w", Tensor::of_doubles(DType::kF32, {1, 101, 16}, weights)}})
      .matches_body({{"M", 3}});
}

TEST(LinearKernel, SplitsLargeProductsIntoBlocks) {
  linear(4500, 80, "x, w, b, r", "relu").matches_body({{"M", 70}});
  linear(4096, 83, "x, w, b, r", "relu").matches_body({{"M", 19}});
  linear(40, 2100, "x, w, b").matches_body({{"M", 3}});
  linear(130, 32, "x, w, b, r").matches_body({{"M", 2500}});
}

TEST(LinearKernel, SkipsZerosBeforeConstantWeights) {
  const KernelCase c{R"(g (f32[M,150] x, f32[M,150] gate, f32[M,107] r) => (y) {
    above = Greater(gate, f32[]{1.5})
    sparse = Where(above, x, f32[]{0})
    y = ai.cleave.Linear<channels=107, activation="relu">(sparse, f32[7,150,16]{...}, f32[107]{...}, r) })"};
  for (const int64_t rows : {1, 40}) c.matches_body({{"M", rows}});
}

TEST(LinearKernel, Gates) {
  linear(24, 40, "x, w, b, r, gw, gb", "gelu").matches_body({{"M", 11}});
  linear(24, 144, "x, w, _, _, gw", "relu").matches_body({{"M", 1}});
  linear(4200, 80, "x, w, b, _, gw, gb", "relu").matches_body({{"M", 20}});
}

// The product with the identity passes each value to the activation exactly.
KernelCase activation_alone(std::string_view attributes) {
  return KernelCase(format(R"(
    g (f32[M,1] x) => (y) {{
      y = ai.cleave.Linear<channels=1, activation={}>(x, f32[1,1,16]{{1,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}})
    }})",
                           attributes));
}

const std::vector<std::string_view> kActivations{R"("relu")",
                                                 R"("clip", activation_alpha=-0.5, activation_beta=6.0)",
                                                 R"("leaky_relu", activation_alpha=0.2)",
                                                 R"("sigmoid")",
                                                 R"("hard_sigmoid", activation_alpha=0.3, activation_beta=0.4)",
                                                 R"("tanh")",
                                                 R"("swish", activation_alpha=1.702)",
                                                 R"("hard_swish")",
                                                 R"("gelu")",
                                                 R"("gelu_tanh")"};

TEST(LinearKernel, AppliesEachActivationAccurately) {
  for (const std::string_view activation : kActivations) {
    activation_alone(activation).within(1e-6).matches_body({{"M", 2000}});
    linear(1, 208, "x, w").with(R"("none")", activation).matches_body({{"M", 3}});
  }
}

TEST(LinearKernel, ActivationsKeepNanAndInfinity) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  const std::vector<double> specials{std::numeric_limits<double>::quiet_NaN(), kInfinity, -kInfinity, 200, -200, 0, 1};
  const Feed feed{{"x", Tensor::of_doubles(DType::kF32, {7, 1}, specials)}};
  for (const std::string_view activation : kActivations)
    activation_alone(activation).given(feed).matches_body({{"M", 7}});
}

TEST(LinearKernel, NormalisesItsInputFirst) {
  const KernelCase c{R"(g (f32[M,40] x, f32[40] gain, f32[40] shift, f32[M,40] r) => (y) {
    y = ai.cleave.Linear<channels=40, norm_epsilon=0.01>(
        x, f32[3,40,16]{...}, _, x, _, _, _, _, _, _, _, _, _, _, _, _, _, _, gain) })"};
  for (const int64_t rows : {0, 1, 19}) {
    c.matches_body({{"M", rows}});
    c.with("gain) }", "gain, shift) }").with("norm_epsilon", "norm_centre=1, norm_epsilon").matches_body({{"M", rows}});
  }
}

}  // namespace
}  // namespace cleave::testing
