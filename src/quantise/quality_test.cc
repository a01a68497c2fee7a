#include "quantise/quality.h"

#include <gtest/gtest.h>

#include <cmath>

namespace cleave {
namespace {

Tensor vector_of(const std::vector<double>& elements, DType dtype = DType::kF32) {
  return Tensor::of_doubles(dtype, {std::ssize(elements)}, elements);
}

double error_of(const Tensor& expected, const Tensor& actual) {
  PooledError error;
  error.add(expected, actual);
  return error.relative_l2();
}

TEST(PooledError, TakesTheSamplesTogether) {
  PooledError error;
  error.add(vector_of({3}), vector_of({4}));
  error.add(vector_of({4}), vector_of({4}));
  EXPECT_DOUBLE_EQ(error.relative_l2(), 0.2);
  EXPECT_DOUBLE_EQ(error.relative_max(), 0.25);
}

TEST(PooledError, AnotherShapeOrANewNaNIsWhollyWrong) {
  EXPECT_DOUBLE_EQ(error_of(vector_of({3, 4}), vector_of({3})), 1);
  EXPECT_DOUBLE_EQ(error_of(vector_of({3, 4}), vector_of({3, NAN})), 1);
  EXPECT_DOUBLE_EQ(error_of(vector_of({}), vector_of({3})), 1);
  EXPECT_DOUBLE_EQ(error_of(vector_of({0}), vector_of({1e-9})), 1);
  EXPECT_DOUBLE_EQ(error_of(vector_of({3, NAN, -HUGE_VAL}), vector_of({3, NAN, -HUGE_VAL})), 0);
}

TEST(PooledError, CountsLabelsAndMeasuresPixels) {
  EXPECT_DOUBLE_EQ(error_of(vector_of({500, 7, 7, 7}, DType::kI64), vector_of({501, 7, 7, 7}, DType::kI64)), 0.25);
  EXPECT_DOUBLE_EQ(error_of(vector_of({200}, DType::kU8), vector_of({202}, DType::kU8)), 0.01);
}

TEST(PooledError, MeasuresPredictionsByTheirDivergence) {
  const auto divergence = [](const std::vector<double>& expected, const std::vector<double>& actual) {
    PooledError error;
    error.add(vector_of(expected).reshaped({2, 2}), vector_of(actual).reshaped({2, 2}), Measure::kDivergence);
    return error.error();
  };
  // The first prediction moves from a half and a half to a quarter and three quarters. A shift changes none.
  EXPECT_NEAR(divergence({0, 0, 1, 2}, {0, std::log(3), 101, 102}), std::log(4.0 / 3) / 4, 1e-6);
  EXPECT_EQ(divergence({0, -HUGE_VAL, 1, 2}, {5, -HUGE_VAL, 1, 2}), 0);
  EXPECT_GT(divergence({0, 0, 1, 2}, {0, -HUGE_VAL, 1, 2}), 10);
  EXPECT_GT(divergence({0, 0, 1, 2}, {0, NAN, 1, 2}), 10);
}

}  // namespace
}  // namespace cleave
