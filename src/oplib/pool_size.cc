#include "oplib/pool_size.h"

#include <map>
#include <mutex>
#include <thread>

#include "kernels/machine.h"

namespace cleave::oplib {

std::shared_ptr<PoolSize> PoolSize::of_session(const void* session, int64_t known) {
  static std::mutex mutex;
  static std::map<std::pair<const void*, int64_t>, std::weak_ptr<PoolSize>> sessions;
  const std::scoped_lock lock(mutex);
  std::erase_if(sessions, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<PoolSize>& entry = sessions[{session, known}];
  std::shared_ptr<PoolSize> shared = entry.lock();
  if (shared == nullptr) entry = shared = std::make_shared<PoolSize>(known, kernels::machine().processors);
  return shared;
}

PoolSize::PoolSize(int64_t known, int64_t most)
    : most_(known > 0 ? std::min(known, most) : most), found_(known > 0 ? most_ : 1) {}

int64_t PoolSize::estimate(const kernels::Threads& pool) {
  if (found_ == most_ || Clock::now() < next_meeting_.load() || is_meeting_.test_and_set()) return found_;
  found_ = std::max(found_.load(), count_by_meeting(pool));
  next_meeting_ = Clock::now() + pause_;
  pause_ *= 2;
  is_meeting_.clear();
  return found_;
}

// Each task waits for the others, so those that start in time are on threads of their own.
int64_t PoolSize::count_by_meeting(const kernels::Threads& pool) const {
  const Clock::time_point deadline = Clock::now() + std::chrono::milliseconds(1);
  std::atomic<int64_t> arrived = 0;
  pool.parallel_for(most_, [&](int64_t /*task*/) {
    if (Clock::now() >= deadline) return;
    ++arrived;
    while (arrived < most_ && Clock::now() < deadline) std::this_thread::yield();
  });
  return arrived;
}

}  // namespace cleave::oplib
