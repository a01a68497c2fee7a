#include "oplib/team.h"

#include <gtest/gtest.h>

#include <latch>

#include "testing/thread_pool.h"

namespace cleave::oplib {
namespace {

using kernels::Denormals;
using kernels::DenormalScope;
using kernels::Threads;
using testing::ThreadPool;

TEST(Team, RunsEachTaskOnceInOneForkHoweverManyThreadsArrive) {
  for (const auto& [threads, width] : {std::pair(1, 1), {2, 2}, {4, 4}, {1, 4}, {2, 7}, {5, 2}}) {
    const ThreadPool pool(threads, width);
    // They are not atomic, so a loop that returned early or ran a task twice would be a race too.
    std::vector<int> runs(20);
    const Team::Buffers buffers{std::as_bytes(std::span(runs)), {}};
    Team::gather(pool, [&](const Team& team) {
      team.look_ahead_to(&buffers);
      for (int loop = 0; loop < 2100; ++loop) team.parallel_for(loop % 21, [&](int64_t task) { ++runs[task]; });
    });
    for (size_t task = 0; task < runs.size(); ++task) EXPECT_EQ(runs[task], 100 * (20 - task));
    EXPECT_EQ(pool.loops, 1);
  }
}

TEST(Team, SharesOutAShortLoopUnlessThereAreManyWeightsToFetch) {
  constexpr double kCycles = 6'000;
  const ThreadPool pool(2, 2);
  const std::vector<std::byte> weights(1 << 20);
  const Team::Buffers few{std::span(weights).first(100)};
  const Team::Buffers many{weights};
  EXPECT_EQ(pool.task_count(kCycles), 1);
  Team::gather(pool, [&](const Team& team) {
    team.look_ahead_to(&few);
    EXPECT_EQ(team.task_count(kCycles), 2);
    team.look_ahead_to(&many);
    EXPECT_EQ(team.task_count(kCycles), 1);
  });
}

TEST(Team, RunsTasksAtOnceInTheLeadersModeForDenormals) {
  Team::gather(ThreadPool(3), [](const Threads& team) {
    for (const Denormals wanted : {Denormals::kFlushed, Denormals::kKept}) {
      const DenormalScope scope(wanted);
      const Denormals leaders = DenormalScope::current();
      std::latch all_running(3);
      team.parallel_for(3, [&](int64_t /*task*/) {
        all_running.arrive_and_wait();
        EXPECT_EQ(DenormalScope::current(), leaders);
      });
    }
  });
}

TEST(Team, EndsWithTheFailureOfATask) {
  const auto lead = [](const Threads& team) {
    team.parallel_for(8, [](int64_t task) {
      if (task == 7) throw std::range_error("the last task failed");
    });
    ADD_FAILURE() << "the leader went on";
  };
  EXPECT_THROW(Team::gather(ThreadPool(2), lead), std::range_error);
}

}  // namespace
}  // namespace cleave::oplib
