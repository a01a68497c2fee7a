#include "quantise/selection.h"

#include <gtest/gtest.h>

#include <cmath>

#include "quantise/samples.h"

namespace cleave {
namespace {

// Layers whose errors are independent, and add to that of the wide format.
struct Layers {
  std::vector<double> errors;
  std::vector<double> gains;
  double floor = 0.001;
  // The cheap measurement may be off by any factor.
  double bias = 3;
  int measurements = 0;
  int probes = 0;

  double squares_of(const Choice& choice) const {
    double squares = 0;
    for (size_t i = 0; i < errors.size(); ++i) squares += choice[i] ? errors[i] * errors[i] : 0;
    return squares;
  }

  SelectionProblem problem(double max_error) {
    const auto error_of = [this](const Choice& choice) {
      ++measurements;
      return std::sqrt(floor * floor + squares_of(choice));
    };
    const auto sensitivity_of = [this](const Choice& choice) {
      ++probes;
      return bias * std::sqrt(squares_of(choice));
    };
    return {gains, evenly_spread(gains.size(), gains.size()), max_error, 2, error_of, sensitivity_of};
  }
};

TEST(SelectLayers, RanksNothingIfAllMayBeNarrow) {
  Layers layers{{0.01, 0.01}, {1, 1}};
  EXPECT_EQ(select_layers(layers.problem(0.02)).choice, (Choice{true, true}));
  EXPECT_EQ(layers.measurements, 1);
  EXPECT_EQ(layers.probes, 0);
}

TEST(SelectLayers, KeepsWideTheLayersWithTheMostErrorForTheirGain) {
  // The first has the largest error, but saves the most too.
  Layers layers{{0.015, 0.012, 0.005, 0.012}, {10, 1, 1, 2}};
  const Selection selection = select_layers(layers.problem(0.02));
  EXPECT_EQ(selection.choice, (Choice{true, false, true, true}));
  EXPECT_LE(selection.error, 0.02);
  EXPECT_EQ(layers.probes, 4);
  EXPECT_DOUBLE_EQ(selection.trade_off.front().share_of_gain, 0);
  EXPECT_DOUBLE_EQ(selection.trade_off.back().share_of_gain, 1);
}

TEST(SelectLayers, PassesOverALayerThatTheRankingUnderrated) {
  Layers layers{{0.005, 0.03, 0.007, 0.008, 0.03}, {1, 1, 1, 1, 1}};
  Layers as_ranked{{0.005, 0.006, 0.007, 0.008, 0.03}, {1, 1, 1, 1, 1}};
  SelectionProblem problem = layers.problem(0.02);
  problem.sensitivity_of = as_ranked.problem(0.02).sensitivity_of;
  EXPECT_EQ(select_layers(problem).choice, (Choice{true, false, true, true, false}));
}

TEST(SelectLayers, MeasuresFewMixesOfManyLayers) {
  Layers layers;
  for (int i = 0; i < 500; ++i) {
    layers.errors.push_back(0.001 * (1 + i % 7));
    layers.gains.push_back(1 + i % 3);
  }
  const Selection selection = select_layers(layers.problem(0.03));
  EXPECT_LE(selection.error, 0.03);
  EXPECT_GT(selection.error, 0.029);
  EXPECT_LE(layers.measurements, 4);
}

TEST(SelectLayers, SwitchesAGroupAsOne) {
  Layers layers{{0.001, 0.1, 0.001, 0.001}, {1, 1, 1, 1}};
  SelectionProblem problem = layers.problem(0.02);
  problem.group_starts = {0, 2};
  EXPECT_EQ(select_layers(problem).choice, (Choice{false, false, true, true}));
}

TEST(SelectLayers, LeavesWideALayerThatTheSamplesDoNotReach) {
  Layers layers{{0.001, 0}, {1, 1}};
  SelectionProblem problem = layers.problem(0.02);
  problem.may_miss_layers = true;
  EXPECT_EQ(select_layers(problem).choice, (Choice{true, false}));
}

TEST(SelectLayers, ReportsALimitThatNoChoiceMeets) {
  Layers layers{{0.01}, {1}, /*floor=*/0.05};
  const Selection selection = select_layers(layers.problem(0.02));
  EXPECT_EQ(selection.choice, Choice{false});
  EXPECT_DOUBLE_EQ(selection.error, 0.05);
}

TEST(MeasuredSamples, HoldOutAQuarterWithinBounds) {
  using Indices = std::vector<size_t>;
  EXPECT_EQ(MeasuredSamples(1).held_out, Indices{});
  EXPECT_EQ(MeasuredSamples(1).calibrating, Indices{0});
  EXPECT_EQ(MeasuredSamples(2).calibrating, Indices{1});
  EXPECT_EQ(MeasuredSamples(8).held_out, (Indices{0, 4}));
  EXPECT_EQ(MeasuredSamples(8).calibrating, (Indices{1, 2, 3, 5, 6, 7}));
  EXPECT_EQ(MeasuredSamples(1000).held_out.size(), 16);
  EXPECT_EQ(MeasuredSamples(1000).calibrating.size(), 16);
}

}  // namespace
}  // namespace cleave
