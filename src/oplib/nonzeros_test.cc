// Products that skip the zeros of their input. Only constant weights allow that, so the same weights as an input of the
// graph show what the register tiles give. A tiny product skips nothing, so the narrow ones here have many rows.
#include <cmath>
#include <limits>
#include <random>

#include "tensor/compare.h"
#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

std::vector<double> sparse_noise(int64_t count, double density) {
  std::minstd_rand random(count);
  std::vector<double> numbers(count);
  for (double& number : numbers) {
    if (std::bernoulli_distribution(density)(random)) number = std::normal_distribution()(random);
  }
  return numbers;
}

Tensor sparse_tensor(const Ints& shape, double density) {
  return Tensor::of_doubles(DType::kF32, shape, sparse_noise(product(shape), density));
}

// A node with the inputs x, w, b and r.
class Layer {
 public:
  Layer(std::string node, const Ints& input, const Ints& weights, const Ints& output)
      : node_(std::move(node)),
        feed_{{"x", sparse_tensor(input, 1)},
              {"w", sparse_tensor(weights, 1)},
              {"b", sparse_tensor({output.back()}, 1)},
              {"r", sparse_tensor(output, 1)}} {}

  Layer& with_density(double density) {
    feed_.at("x") = sparse_tensor(feed_.at("x").shape(), density);
    return *this;
  }

  Layer& with_element(const std::string& name, int64_t index, double value) {
    std::vector<double> numbers = feed_.at(name).to_doubles();
    numbers[index] = value;
    feed_.at(name) = Tensor::of_doubles(DType::kF32, feed_.at(name).shape(), numbers);
    return *this;
  }

  Tensor run(const std::string& instruction_set, bool has_constant_weights, int threads = 2) const {
    const auto declared = [&](const std::string& name) {
      return format("f32{} {}", to_string(feed_.at(name).shape()), name);
    };
    const ParsedModel parsed = parse(format("g ({}, {}, {}, {}) => (y) {{ y = ai.cleave.{} }}", declared("w"),
                                            declared("x"), declared("b"), declared("r"), node_));
    Model& model = *parsed.model;
    if (has_constant_weights) Graph::replace_uses(*model.graph().inputs().front(), *model.constant(feed_.at("w")));
    return open_with_kernels(to_onnx(model), instruction_set, threads).run(feed_).front();
  }

  void expect_the_same_bits() const {
    for (const std::string& name : instruction_sets())
      EXPECT_TRUE(run(name, true) == run(name, false)) << node_ << " with " << name;
  }

 private:
  std::string node_;
  Feed feed_;
};

Layer linear(int64_t rows, int64_t k, int64_t columns, std::string_view activation = R"("relu")",
             std::string_view operands = "x, w, b, r") {
  return {format("Linear<channels={}, activation={}>({})", columns, activation, operands),
          {rows, k},
          {(columns + 15) / 16, k, 16},
          {rows, columns}};
}

// Its output is as large as the input, but for the stride.
Layer convolution(int64_t size, int64_t inputs, int64_t outputs, int64_t stride, int64_t dilation = 1) {
  return {format("Convolution<channels={0}, kernel_shape=[3,3], strides=[{1},{1}], dilations=[{2},{2}], "
                 "pads=[{2},{2},{2},{2}]>(x, w, b, r)",
                 outputs, stride, dilation),
          {1, size, size, inputs},
          {(outputs + 15) / 16, 3, 3, inputs, 16},
          {1, size / stride, size / stride, outputs}};
}

TEST(Nonzeros, TakeEveryWidthOfStrip) {
  for (int64_t columns = 8; columns <= 104; columns += 8) {
    linear(99, 128, columns).with_density(0.03).expect_the_same_bits();
    linear(99, 128, columns - 3).with_density(0.03).expect_the_same_bits();
  }
  // Without AVX-512, the last two columns are dot products.
  linear(9, 500, 98).with_density(0.03).expect_the_same_bits();
}

TEST(Nonzeros, TakeAnyLengthAndAnyRows) {
  for (const int64_t k : {1, 23, 63, 64, 65}) linear(701, k, 200).with_density(0.1).expect_the_same_bits();
  for (const int64_t k : {130, 1024, 9000}) {
    for (const int64_t rows : {1, 2, 70}) linear(rows, k, 200).with_density(0.1).expect_the_same_bits();
  }
  for (const double density : {0.0, 0.3, 0.6, 0.9}) linear(700, 96, 96).with_density(density).expect_the_same_bits();
}

TEST(Nonzeros, ApplyTheEpilogue) {
  linear(30, 100, 300, R"("gelu")").with_density(0.1).expect_the_same_bits();
  linear(30, 100, 300, R"("none")", "x, w").with_density(0.1).expect_the_same_bits();
  linear(30, 50, 90, R"("clip", activation_alpha=-0.5, activation_beta=0.7)").with_density(0.1).expect_the_same_bits();
}

TEST(Nonzeros, ServeGatheredPatchesAndThoseInPlace) {
  convolution(14, 40, 100, 2).with_density(0.1).expect_the_same_bits();
  convolution(60, 25, 60, 2).with_density(0.1).expect_the_same_bits();
}

TEST(Nonzeros, KeepNanAndInfinityOfTheInput) {
  Layer layer = linear(16, 128, 96, R"("none")").with_density(0.05);
  layer.with_element("x", 70, std::nan("")).with_element("x", 300, kInfinity);
  for (const std::string& name : instruction_sets()) {
    const std::vector<double> y = layer.run(name, true).to_doubles();
    for (int64_t column = 0; column < 96; ++column) {
      EXPECT_TRUE(std::isnan(y[column]) && std::isfinite(y[96 + column]) && std::isinf(y[192 + column])) << name;
    }
  }
}

TEST(Nonzeros, AreNotSoughtIfAWeightIsNotFinite) {
  for (const double weight : {kInfinity, std::nan("")}) {
    Layer layer = linear(16, 128, 96, R"("none")").with_density(0);
    layer.with_element("w", 6 * 128 * 16 - 1, weight);
    for (const std::string& name : instruction_sets()) {
      const std::vector<double> y = layer.run(name, true).to_doubles();
      for (int64_t i = 0; i < std::ssize(y); ++i) EXPECT_EQ(std::isnan(y[i]), i % 96 == 95) << name;
    }
  }
}

// Winograd's method rounds differently, which shows where it ran.
TEST(Nonzeros, WinFromWinogradOnlyIfTheyAreFew) {
  for (const int64_t dilation : {1, 2}) {
    Layer layer = convolution(8 * dilation, 96, 192, 1, dilation);
    layer.expect_the_same_bits();
    layer.with_density(0.02);
    for (const std::string& name : instruction_sets()) {
      const Tensor direct = layer.run(name, true);
      const Tensor by_winograd = layer.run(name, false);
      EXPECT_FALSE(direct == by_winograd) << name;
      EXPECT_TRUE(compare(direct, by_winograd).within(2e-5)) << name;
      EXPECT_TRUE(direct == layer.run(name, true, /*threads=*/1)) << name;
    }
  }
}

}  // namespace
}  // namespace cleave::testing
