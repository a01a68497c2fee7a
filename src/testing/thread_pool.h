// Stands in for the runtime's pool, in the tests of what is built on that.
#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "kernels/threads.h"

namespace cleave::testing {

class ThreadPool final : public kernels::Threads {
 public:
  // A real pool's width is only an estimate, so this one can claim another.
  ThreadPool(int64_t threads, int64_t claimed_width) : threads_(threads), claimed_width_(claimed_width) {}
  explicit ThreadPool(int64_t threads) : ThreadPool(threads, threads) {}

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
  int64_t width() const override { return claimed_width_; }

  mutable int64_t loops = 0;

 private:
  int64_t threads_;
  int64_t claimed_width_;
};

}  // namespace cleave::testing
