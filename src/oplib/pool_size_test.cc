#include "oplib/pool_size.h"

#include <gtest/gtest.h>

#include <thread>

#include "testing/thread_pool.h"

namespace cleave::oplib {
namespace {

TEST(PoolSize, FindsASmallPoolOnALargeMachineAndNeverMore) {
  for (const int64_t threads : {1, 2}) {
    const testing::ThreadPool pool(threads);
    PoolSize size(/*known=*/0, /*most=*/64);
    // A busy machine only makes this take longer.
    while (size.estimate(pool) < threads || pool.loops < 3) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    EXPECT_EQ(size.estimate(pool), threads);
  }
}

TEST(PoolSize, CallsNoMeetingIfTheSessionStatesItsThreads) {
  const testing::ThreadPool pool(1);
  EXPECT_EQ(PoolSize(/*known=*/3, /*most=*/64).estimate(pool), 3);
  EXPECT_EQ(PoolSize(/*known=*/3, /*most=*/2).estimate(pool), 2);
  EXPECT_EQ(pool.loops, 0);
}

}  // namespace
}  // namespace cleave::oplib
