#include "oplib/pool_size.h"

#include <gtest/gtest.h>

#include <thread>
#include <vector>

namespace cleave::oplib {
namespace {

class Pool final : public kernels::Threads {
 public:
  explicit Pool(int64_t threads) : threads_(threads) {}

  void parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const override {
    ++loops;
    std::atomic<int64_t> next = 0;
    const auto work = [&] {
      for (int64_t index = next++; index < count; index = next++) task(index);
    };
    std::vector<std::jthread> others;
    for (int64_t i = 1; i < threads_; ++i) others.emplace_back(work);
    work();
  }
  int64_t width() const override { return threads_; }

  mutable int64_t loops = 0;

 private:
  int64_t threads_;
};

TEST(PoolSize, FindsASmallPoolOnALargeMachineAndNeverMore) {
  for (const int64_t threads : {1, 2}) {
    const Pool pool(threads);
    PoolSize size(/*known=*/0, /*most=*/64);
    // A busy machine only makes this take longer.
    while (size.estimate(pool) < threads || pool.loops < 3) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    EXPECT_EQ(size.estimate(pool), threads);
  }
}

TEST(PoolSize, CallsNoMeetingIfTheSessionStatesItsThreads) {
  const Pool pool(1);
  EXPECT_EQ(PoolSize(/*known=*/3, /*most=*/64).estimate(pool), 3);
  EXPECT_EQ(PoolSize(/*known=*/3, /*most=*/2).estimate(pool), 2);
  EXPECT_EQ(pool.loops, 0);
}

}  // namespace
}  // namespace cleave::oplib
