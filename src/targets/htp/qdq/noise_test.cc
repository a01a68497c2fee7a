#include "targets/htp/qdq/noise.h"

#include <gtest/gtest.h>

#include <cmath>

namespace cleave::htp {
namespace {

class NoisyPlaces : public ::testing::Test {
 protected:
  std::vector<size_t> find(double least_noise, size_t most_runs) {
    const auto sensitivity_of = [&](const Choice& choice) {
      ++runs;
      double sum = 0;
      for (size_t place = 0; place < noise.size(); ++place) sum += choice[place] ? noise[place] : 0;
      return std::sqrt(sum);
    };
    std::vector<size_t> places;
    for (const NoisyPlace& found : find_noisy_places(noise.size(), sensitivity_of, least_noise, most_runs))
      places.push_back(found.place);
    return places;
  }

  std::vector<double> noise = std::vector<double>(1024, 1e-3);
  size_t runs = 0;
};

TEST_F(NoisyPlaces, FindsAFewAmongManyInFewRunsTheWorstFirst) {
  noise[7] = 20;
  noise[900] = 50;
  EXPECT_EQ(find(2, 400), (std::vector<size_t>{900, 7}));
  EXPECT_LT(runs, 45U);
}

TEST_F(NoisyPlaces, BlamesNoneForNoiseThatIsSpread) { EXPECT_TRUE(find(1.0 / 32, 400).empty()); }

TEST_F(NoisyPlaces, BlamesNeighboursTogetherWhenTheRunsAreSpent) {
  noise[5] = 100;
  EXPECT_EQ(find(2, 17), (std::vector<size_t>{4, 5, 6, 7}));
}

}  // namespace
}  // namespace cleave::htp
