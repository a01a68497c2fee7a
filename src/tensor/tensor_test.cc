#include "tensor/tensor.h"

#include <gtest/gtest.h>

#include <cmath>

#include "tensor/compare.h"
#include "tensor/npy.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

using Doubles = std::vector<double>;

Tensor counting(const Ints& shape) { return Tensor::of_ints(DType::kF32, shape, iota(0, product(shape))); }
Tensor floats(const Doubles& values) { return Tensor::of_doubles(DType::kF32, {std::ssize(values)}, values); }

TEST(Tensor, ChecksItsByteCount) {
  EXPECT_THROW(Tensor(DType::kF32, {3}, Bytes::copy_of("12345678", 8)), Error);
  EXPECT_THROW(Tensor(DType::kF32, {-2, -1}, Bytes::copy_of("12345678", 8)), Error);
  EXPECT_THROW(Tensor(DType::kF32, {INT64_MAX / 2, 8}, Bytes()), Error);
  EXPECT_EQ(Tensor(DType::kI4, {3}, Bytes::copy_of("12", 2)).count(), 3);
}

TEST(Tensor, RoundsHalvesToNearestEven) {
  const Doubles given{2049, 2051, 65519, 65520, 0x1p-24, 0x1p-25, 0x1.8p-25, -0.1};
  const Doubles rounded{2048, 2052, 65504, HUGE_VAL, 0x1p-24, 0, 0x1p-24, -0.0999755859375};
  EXPECT_EQ(Tensor::of_doubles(DType::kF16, {8}, given).to_doubles(), rounded);
  EXPECT_EQ(Tensor::of_doubles(DType::kBF16, {2}, Doubles{257, 259}).to_doubles(), (Doubles{256, 260}));
  EXPECT_TRUE(std::isnan(Tensor::scalar(DType::kF16, std::nan("")).to_doubles()[0]));
}

TEST(Recipes, GiveTheRightElements) {
  const Tensor matrix = counting({2, 3});
  EXPECT_EQ(transposed(matrix, {1, 0}).to_ints(), (Ints{0, 3, 1, 4, 2, 5}));
  EXPECT_EQ(transposed(counting({2, 2, 2}), {1, 2, 0}).to_ints(), (Ints{0, 4, 1, 5, 2, 6, 3, 7}));
  EXPECT_EQ(sliced(matrix, 1, 1, 3).to_ints(), (Ints{1, 2, 4, 5}));
  EXPECT_EQ(concatenated(std::vector{matrix, counting({2, 1})}, 1).to_ints(), (Ints{0, 1, 2, 0, 3, 4, 5, 1}));
  EXPECT_EQ(broadcast_to(counting({2, 1}), {2, 2, 2}).to_ints(), (Ints{0, 0, 1, 1, 0, 0, 1, 1}));
  EXPECT_EQ(multiplied(matrix, floats({2, 10}).reshaped({2, 1})).to_ints(), (Ints{0, 2, 4, 30, 40, 50}));
  EXPECT_EQ(added(matrix, floats({10, 20, 30})).to_ints(), (Ints{10, 21, 32, 13, 24, 35}));
  EXPECT_EQ(transposed(counting({0, 3}), {1, 0}).shape(), (Ints{3, 0}));
}

TEST(Recipes, AreLazyWhenLargeAndTheSameOnlyWhenEqual) {
  const Tensor weight = counting({100, 100});
  const Tensor once = transposed(weight, {1, 0});
  EXPECT_TRUE(once.is_recipe());
  EXPECT_TRUE(once.is_same_as(transposed(weight, {1, 0})));
  EXPECT_FALSE(multiplied(weight, floats({2})).is_same_as(multiplied(weight, floats({3}))));
  EXPECT_FALSE(sliced(weight, 0, 0, 60).is_same_as(sliced(weight, 0, 1, 61)));

  Tensor chain = weight;
  for (int i = 0; i < 100; ++i) chain = transposed(chain, {1, 0});
  EXPECT_TRUE(chain == weight);
}

TEST(Recipes, ComputeASourceOnceHoweverOftenItIsRead) {
  int fills = 0;
  Tensor chain = Tensor::recipe("counted", DType::kF32, {100, 100}, {}, [&](auto /*sources*/, auto out) {
    ++fills;
    std::ranges::copy(std::as_bytes(std::span<const float>(std::vector<float>(10000, 1))), out.begin());
  });
  for (int i = 0; i < 5; ++i) chain = added(chain, transposed(chain, {1, 0}));
  EXPECT_EQ(chain.to_ints(), Ints(10000, 32));
  EXPECT_EQ(fills, 1);
}

TEST(Compare, MeasuresBothErrorsAndNeverExcusesANaN) {
  const Difference difference = compare(floats({3, 4}), floats({3, 4.5}));
  EXPECT_DOUBLE_EQ(difference.relative_l2, 0.1);
  EXPECT_DOUBLE_EQ(difference.relative_max, 0.125);
  EXPECT_FALSE(compare(floats({1, 2}), floats({1, NAN})).within(1e30));
  EXPECT_FALSE(compare(floats({1, NAN}), floats({1, 2})).within(1e30));
  EXPECT_FALSE(compare(floats({HUGE_VAL}), floats({-HUGE_VAL})).within(1e30));
  EXPECT_FALSE(compare(floats({0}), floats({1e-30})).within(1e30));
  EXPECT_FALSE(compare(counting({2, 3}), counting({3, 2})).within(1e30));
  EXPECT_FALSE(compare(Tensor::list(Ints{1LL << 60}), Tensor::list(Ints{(1LL << 60) + 1})).within(1));
  EXPECT_EQ(compare(floats({NAN, 1}), floats({NAN, 1})).finite_count, 1);
}

TEST(Npy, RefusesEveryTruncation) {
  const std::string file = encode_npy(counting({2, 3}));
  EXPECT_TRUE(decode_npy(Bytes::copy_of(file.data(), file.size())) == counting({2, 3}));
  for (size_t size = 0; size < file.size(); ++size) EXPECT_THROW(decode_npy(Bytes::copy_of(file.data(), size)), Error);
}

}  // namespace
}  // namespace cleave
