// Paired products, against the operators' bodies and within the tolerance of plain ones.
#include <limits>
#include <random>

#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

constexpr int64_t kRows = 30;
constexpr int64_t kDepth = 64;
constexpr int64_t kColumns = 32;

// In `operands`, W stands for a tensor of weights.
KernelCase linear(int64_t depth, int64_t columns, const std::string& operands, std::string_view activation = "none") {
  return KernelCase(format(
      R"(
    g (f32[M,{0}] x, f32[{1}] b, f32[M,{1}] r) => (y) {{
      y = ai.cleave.Linear<channels={1}, activation="{3}", tiles=1>({2})
    }})",
      depth, columns, replaced(operands, "W", format("f32[{},{},16]{{...}}", (columns + 15) / 16, depth)), activation));
}

// Noise times scale(row, column).
template <class Scale>
std::vector<double> scaled_noise(int64_t rows, int64_t columns, const Scale& scale) {
  std::minstd_rand random(rows);
  std::vector<double> numbers;
  for (int64_t i = 0; i < rows * columns; ++i)
    numbers.push_back(std::normal_distribution()(random) * scale(i / columns, i % columns));
  return numbers;
}

template <class Scale>
Feed rows_times(const Scale& scale) {
  return {{"x", Tensor::of_doubles(DType::kF32, {kRows, kDepth}, scaled_noise(kRows, kDepth, scale))}};
}

// The text of weights that are noise times scale(term, column).
template <class Scale>
std::string weights_times(const Scale& scale) {
  const auto in_panels = [&](int64_t line, int64_t lane) { return scale(line % kDepth, line / kDepth * 16 + lane); };
  std::string numbers;
  for (const double number : scaled_noise(kColumns / 16 * kDepth, 16, in_panels))
    numbers += format("{}{:e}", numbers.empty() ? "" : ",", number);
  return format("f32[{},{},16]{{{}}}", kColumns / 16, kDepth, numbers);
}

KernelCase linear_of(const std::string& operands) {
  return KernelCase(format("g (f32[{},{}] x) => (y) {{ y = ai.cleave.Linear<channels={}, tiles=1>(x, {}) }}", kRows,
                           kDepth, kColumns, operands));
}

std::string weights_of_size(double size) {
  return weights_times([=](int64_t, int64_t) { return size; });
}

Tensor plain_output(const KernelCase& layer, const Feed& feed) {
  return layer.with(", tiles=1", "").first_output(feed);
}

TEST(PairedProducts, CoverEveryShapeOfTile) {
  for (const int64_t rows : {1, 2, 3, 4, 5, 11}) {
    for (const int64_t columns : {16, 21, 48, 64, 75})
      linear(40, columns, "x, W, b, r", "relu").paired().matches_body({{"M", rows}});
  }
}

TEST(PairedProducts, TakeAnyDepth) {
  for (const int64_t depth : {17, 18, 19, 47, 48, 128, 130, 135})
    linear(depth, 40, "x, W").paired().matches_body({{"M", 19}});
}

TEST(PairedProducts, CutLargeProductsIntoBlocks) {
  linear(4502, 83, "x, W, b, r", "relu").paired().matches_body({{"M", 70}});
  linear(1100, 300, "x, W, b", "gelu").paired().matches_body({{"M", 9}});
  linear(130, 32, "x, W, b, r").paired().matches_body({{"M", 2500}});
}

TEST(PairedProducts, TakeAGateOfSimilarSize) {
  linear(4200, 80, "x, W, b, _, W, b", "swish").paired().matches_body({{"M", 20}});
  linear_of(weights_of_size(1) + ", _, _, " + weights_of_size(3)).paired().matches_body();
  linear_of(weights_of_size(1) + ", _, _, " + weights_of_size(5)).not_paired().matches_body();
}

TEST(PairedProducts, ServeConvolutions) {
  const KernelCase c{R"(g (f32[2,9,11,24] x, f32[40] b) => (y) {
    y = ai.cleave.Convolution<channels=40, kernel_shape=[1,1], strides=[1,1], tiles=1>(x, f32[3,1,1,24,16]{...}, b) })"};
  c.paired().matches_body();
  c.with("strides=[1,1]", "strides=[2,2]").paired().matches_body();
  c.with("shape=[1,1], strides=[1,1]", "shape=[4,4], strides=[3,3], pads=[1,2,0,1]")
      .with("[3,1,1,24", "[3,4,4,24")
      .paired()
      .matches_body();
  c.with("[2,9,11", "[2,4,9,11")
      .with("shape=[1,1], strides=[1,1]", "shape=[1,1,1], depth_window=[3,1,1,1,1], depth_taps=[0,1,2]")
      .with("[3,1,1,24", "[3,1,1,1,72")
      .paired()
      .matches_body();
}

TEST(PairedProducts, ServeBothEndsOfASeparableConvolutionHoweverItIsCut) {
  const KernelCase c{R"(g (f32[1,H,W,150] x, f32[3,3,208] w, f32[208] b) => (y) {
    y = ai.cleave.SeparableConvolution<kernel_shape=[3,3], pads=[1,1,1,1], projected_channels=40, tiles=1>(
        x, w, b, _, f32[13,1,1,150,16]{...}, b, f32[3,1,1,208,16]{...}) })"};
  for (const int64_t side : {5, 40}) {
    c.paired().matches_body({{"H", side}, {"W", side}});
    c.with(" projected_channels=40,", "")
        .with(", f32[3,1,1,208,16]{...}", "")
        .paired()
        .matches_body({{"H", side}, {"W", side}});
  }
}

TEST(PairedProducts, NeedLeaveAndConstantWeights) {
  const KernelCase c = linear(64, 32, "x, W");
  c.with(", tiles=1", "").not_paired().matches_body({{"M", 9}});
  c.with("f32[2,64,16]{...}", "w").with("g (", "g (f32[2,64,16] w, ").not_paired().matches_body({{"M", 9}});
}

TEST(PairedProducts, ScaleEachRowToTheWeights) {
  const auto size_of_row = [](int64_t row, int64_t /*term*/ = 0) {
    return std::array{1e-9, 1e9, 0.0, 1e-22, 1e22}[row % 5];
  };
  const Feed feed = rows_times(size_of_row);
  for (const double size : {1e-7, 1.0, 1e7}) {
    const KernelCase layer = linear_of(weights_of_size(size));
    const std::vector<double> expected = plain_output(layer, feed).to_doubles();
    const std::vector<double> actual = layer.paired().first_output(feed).to_doubles();
    EXPECT_NE(actual, expected);
    for (int64_t i = 0; i < kRows * kColumns; ++i)
      ASSERT_LE(std::abs(actual[i] - expected[i]), 2e-5 * size * size_of_row(i / kColumns)) << "at " << i;
  }
}

TEST(PairedProducts, LeaveExtremeRowsToPlainProducts) {
  for (const double extreme : {2e-38, 1e37, std::numeric_limits<double>::infinity()}) {
    const Feed feed = rows_times([=](int64_t row, int64_t) { return row == 7 ? extreme : 1; });
    const KernelCase layer = linear_of(weights_of_size(1));
    EXPECT_TRUE(layer.paired().first_output(feed) == plain_output(layer, feed)) << extreme;
  }
}

TEST(PairedProducts, DeclineUnevenWeights) {
  const auto weak_column = [](double size) {
    return linear_of(weights_times([=](int64_t, int64_t column) { return column == 31 ? size : 1; }));
  };
  weak_column(0.1).paired().matches_body();
  weak_column(0.01).not_paired().matches_body();
  weak_column(0).not_paired().matches_body();

  // The product of this pair of large inputs would drown the sum.
  linear_of(weights_times([](int64_t term, int64_t) { return term < 2 ? 0.02 : 1; }))
      .given(rows_times([](int64_t, int64_t term) { return term < 2 ? 1e3 : 1; }))
      .not_paired()
      .matches_body();
  // Two layers side by side.
  linear_of(weights_times([](int64_t term, int64_t column) { return (term < 8) == (column < 2) ? 1 : 0; }))
      .not_paired()
      .matches_body();
  for (const double size : {1e-12, 1e12}) linear_of(weights_of_size(size)).not_paired().matches_body();
}

}  // namespace
}  // namespace cleave::testing
