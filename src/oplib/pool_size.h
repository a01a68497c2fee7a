// The number of threads that a session has. ONNX Runtime does not tell it, so it is found by asking them all to meet.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

#include "kernels/threads.h"

namespace cleave::oplib {

class PoolSize {
 public:
  // The one object that all kernels of a session share. `known` is the count if the session states it, and else 0.
  static std::shared_ptr<PoolSize> of_session(const void* session, int64_t known);

  // `most` is the number of processors, beyond which threads gain nothing.
  PoolSize(int64_t known, int64_t most);

  // The most threads that have met so far. While that is below `most`, a meeting takes a millisecond. Threads may
  // miss one on a busy machine, so they are asked again, ever more rarely.
  int64_t estimate(const kernels::Threads& pool);

 private:
  using Clock = std::chrono::steady_clock;

  int64_t count_by_meeting(const kernels::Threads& pool) const;

  int64_t most_;
  std::atomic<int64_t> found_;
  // Held by the run that calls a meeting.
  std::atomic_flag is_meeting_;
  std::atomic<Clock::time_point> next_meeting_{};
  Clock::duration pause_ = std::chrono::milliseconds(20);
};

}  // namespace cleave::oplib
