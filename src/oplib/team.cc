#include "oplib/team.h"

#include <algorithm>
#include <thread>

#include "kernels/machine.h"

namespace cleave::oplib {
namespace {

// The buffers take turns, since a kernel reads them side by side.
void fetch_until(kernels::FunctionRef<bool()> is_over, const Team::Buffers& buffers, int64_t parts, int64_t index) {
  constexpr int64_t kBytesAtOnce = 8 * kernels::kLineBytes;
  int64_t room = kernels::machine().level2_bytes / 2;
  for (int64_t offset = 0; room > 0 && !is_over(); offset += kBytesAtOnce) {
    const int64_t room_before = room;
    for (const std::span<const std::byte> buffer : buffers) {
      const kernels::Range part = kernels::part_of(std::ssize(buffer), parts, index);
      const int64_t end = std::min(part.begin + offset + kBytesAtOnce, part.end);
      for (int64_t at = part.begin + offset; at < end; at += kernels::kLineBytes, room -= kernels::kLineBytes)
        __builtin_prefetch(&buffer[at], 0, 2);
    }
    if (room == room_before) return;
  }
}

// Most waits end within microseconds. A longer one may be for a thread that needs this processor.
void spin_until(kernels::FunctionRef<bool()> is_over) {
  constexpr int kSpinsBeforeYielding = 2000;
  for (int spins = 0; spins < kSpinsBeforeYielding && !is_over(); ++spins) {
#ifdef __x86_64__
    __builtin_ia32_pause();
#endif
  }
  while (!is_over()) std::this_thread::yield();
}

}  // namespace

void Team::gather(const kernels::Threads& pool, kernels::FunctionRef<void(const Team&)> lead) {
  const Team team(pool.width());
  const auto lead_team = [&](int64_t /*task*/) { lead(team); };
  SharedLoop leading(lead_team);
  std::atomic<int64_t> arrivals = 0;
  pool.parallel_for(team.width(), [&](int64_t /*task*/) {
    if (const int64_t member = arrivals++; member > 0) return team.help(member);
    leading.run(0);
    for (Share& share : team.shares_) share.unclaimed = Share::kDismissed;
  });
  leading.rethrow_failure();
}

void Team::parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const {
  const int64_t members = std::min(count, width());
  if (members <= 1) return kernels::CallingThread().parallel_for(count, task);
  SharedLoop loop(task);
  unfinished_.store(count, std::memory_order_relaxed);
  for (int64_t member = members - 1; member >= 0; --member) {
    const kernels::Range tasks = kernels::part_of(count, members, member);
    Share& share = shares_[member];
    share.end = tasks.end;
    share.loop = &loop;
    share.upcoming.store(upcoming_, std::memory_order_release);
    share.unclaimed.store(tasks.size(), std::memory_order_release);
  }
  run_unclaimed_tasks(0);
  wait(0, [&] { return unfinished_ == 0; });
  loop.rethrow_failure();
}

// The members are awake, so short tasks pay. But one that is left idle fetches the coming weights, and if those are
// many, as in a decoder, that is worth more than its share of a short loop.
double Team::shortest_task() const {
  constexpr size_t kBytesWorthFetching = 64 << 10;
  const auto is_large = [](std::span<const std::byte> buffer) { return buffer.size() >= kBytesWorthFetching; };
  const bool has_weights_to_fetch = upcoming_ != nullptr && std::ranges::any_of(*upcoming_, is_large);
  return has_weights_to_fetch ? Threads::shortest_task() : kTaskForAnAwakeThread;
}

void Team::help(int64_t member) const {
  const std::atomic<int64_t>& unclaimed = shares_[member].unclaimed;
  while (unclaimed != Share::kDismissed) {
    run_unclaimed_tasks(member);
    wait(member, [&] { return unclaimed != 0; });
  }
}

void Team::wait(int64_t member, kernels::FunctionRef<bool()> is_over) const {
  if (const Buffers* upcoming = shares_[member].upcoming) fetch_until(is_over, *upcoming, width(), member);
  spin_until(is_over);
}

// Its own come first.
void Team::run_unclaimed_tasks(int64_t member) const {
  for (int64_t offset = 0; offset < width(); ++offset) {
    Share& share = shares_[(member + offset) % width()];
    for (int64_t left = share.unclaimed; left > 0; left = share.unclaimed) {
      if (!share.unclaimed.compare_exchange_weak(left, left - 1)) continue;
      share.loop->run(share.end - left);
      --unfinished_;
    }
  }
}

}  // namespace cleave::oplib
