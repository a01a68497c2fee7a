// A pool's threads, kept together for many short loops. Forking the pool for each would take microseconds.
#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "kernels/numbers.h"
#include "kernels/threads.h"
#include "oplib/shared_loop.h"

namespace cleave::oplib {

// The first thread to arrive leads, and the others wait for its loops. Nothing promises that a pool runs its tasks at
// once, so the leader never waits for a thread to arrive: it takes whatever tasks nobody has started.
class Team final : public kernels::Threads {
 public:
  using Buffers = std::vector<std::span<const std::byte>>;

  // Calls `lead` once, on one of the pool's threads.
  static void gather(const kernels::Threads& pool, kernels::FunctionRef<void(const Team&)> lead);

  // A member that has no more to do in the coming loops fetches its part of each of these, which keeps the memory busy
  // while the leader works alone. They must outlive the team.
  void look_ahead_to(const Buffers* buffers) const { upcoming_ = buffers; }

  void parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const override;
  int64_t width() const override { return std::ssize(shares_); }
  double shortest_task() const override;

 private:
  // One member's part of the current loop. It gets the same part of each, whose data may still be in its cache.
  struct alignas(kernels::kLineBytes) Share {
    static constexpr int64_t kDismissed = -1;

    std::atomic<int64_t> unclaimed = 0;
    // Only a thread that has claimed a task reads these, since the loop cannot end before that task does.
    int64_t end = 0;
    SharedLoop* loop = nullptr;
    std::atomic<const Buffers*> upcoming = nullptr;
  };

  explicit Team(int64_t width) : shares_(width) {}

  void help(int64_t member) const;
  void wait(int64_t member, kernels::FunctionRef<bool()> is_over) const;
  void run_unclaimed_tasks(int64_t member) const;

  mutable std::vector<Share> shares_;
  mutable const Buffers* upcoming_ = nullptr;
  alignas(kernels::kLineBytes) mutable std::atomic<int64_t> unfinished_ = 0;
};

}  // namespace cleave::oplib
