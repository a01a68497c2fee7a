#include "partition/schedule.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace cleave {
namespace {

using Score = std::pair<size_t, int64_t>;

// Each task has one result, which some of the next `reach` tasks read.
TaskGraph random_graph(std::mt19937& random, int tasks, int devices, int reach) {
  TaskGraph graph;
  for (int task = 0; task < tasks; ++task) {
    graph.devices.push_back(static_cast<int>(random() % devices));
    Transfer& result = graph.transfers.emplace_back(Transfer{task, {}, static_cast<int64_t>(1 + random() % 100)});
    for (int reader = task + 1; reader < std::min(tasks, task + 1 + reach); ++reader) {
      if (random() % reach < 2) result.readers.push_back(reader);
    }
  }
  return graph;
}

bool may_lie_in(const TaskGraph& graph, const std::vector<int>& segments, size_t task, int segment) {
  for (size_t earlier = 0; earlier < task; ++earlier) {
    if (segments[earlier] == segment && graph.devices[earlier] != graph.devices[task]) return false;
    if (segments[earlier] > segment && std::ranges::count(graph.transfers[earlier].readers, task) > 0) return false;
  }
  return true;
}

// The fewest bytes over every way to put the remaining tasks into `count` segments.
int64_t fewest_bytes(const TaskGraph& graph, std::vector<int>& segments, int count) {
  if (segments.size() == graph.devices.size()) return boundary_bytes(graph, segments);
  int64_t fewest = INT64_MAX;
  for (int segment = 0; segment < count; ++segment) {
    if (!may_lie_in(graph, segments, segments.size(), segment)) continue;
    segments.push_back(segment);
    fewest = std::min(fewest, fewest_bytes(graph, segments, count));
    segments.pop_back();
  }
  return fewest;
}

Score exhaustive_best(const TaskGraph& graph) {
  std::vector<int> segments;
  for (int count = 1;; ++count) {
    if (const int64_t bytes = fewest_bytes(graph, segments, count); bytes != INT64_MAX) return {count, bytes};
  }
}

TEST(Schedule, IsAsGoodAsExhaustiveSearch) {
  std::mt19937 random(1);
  for (int round = 0; round < 600; ++round) {
    const TaskGraph graph = random_graph(random, 5 + round % 5, 2 + round % 2, 7);
    const Schedule schedule = best_schedule(graph);
    for (size_t task = 0; task < graph.devices.size(); ++task) {
      ASSERT_EQ(schedule.devices.at(schedule.segments[task]), graph.devices[task]);
      ASSERT_TRUE(may_lie_in(graph, schedule.segments, task, schedule.segments[task]));
    }
    EXPECT_EQ(Score(schedule.devices.size(), boundary_bytes(graph, schedule.segments)), exhaustive_best(graph))
        << round;
  }
}

TEST(Schedule, PlansFiftyThousandTasks) {
  std::mt19937 random(2);
  TaskGraph graph = random_graph(random, 50'000, 2, 12);
  for (int& device : graph.devices) device = random() % 50 == 0 ? 1 : 0;
  const Schedule schedule = best_schedule(graph);
  for (size_t task = 0; task < graph.devices.size(); ++task) {
    ASSERT_EQ(schedule.devices.at(schedule.segments[task]), graph.devices[task]);
    for (const int reader : graph.transfers[task].readers) {
      ASSERT_LE(schedule.segments[task], schedule.segments[reader]);
    }
  }
  EXPECT_LT(boundary_bytes(graph, schedule.segments), boundary_bytes(graph, schedule.earliest));
}

}  // namespace
}  // namespace cleave
