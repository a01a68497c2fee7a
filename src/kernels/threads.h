// The caller's thread pool, and how work is cut up for it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/function_ref.h"

namespace cleave::kernels {

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t multiple) { return ceil_div(a, multiple) * multiple; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

// Part `index` of [0, total) in `parts` nearly equal parts, each of which starts at a multiple of `unit`.
inline Range part_of(int64_t total, int64_t parts, int64_t index, int64_t unit = 1) {
  // Small calls would feel the divisions.
  if (parts == 1 && index == 0) return {0, total};
  const int64_t units = ceil_div(total, unit);
  return {units * index / parts * unit, std::min(total, units * (index + 1) / parts * unit)};
}

class Threads {
 public:
  Threads() = default;
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  virtual ~Threads() = default;

  // Runs the tasks from 0 up to `count` in any order, and returns when all have ended. Rethrows what a task throws.
  // A task must not call it. The tasks treat denormals as the caller does.
  virtual void parallel_for(int64_t count, FunctionRef<void(int64_t)> task) const = 0;
  // How many tasks may run at once. It is an estimate, on which only speed depends.
  virtual int64_t width() const = 0;
  // The fewest cycles that repay passing a task to another thread.
  virtual double shortest_task() const { return kTaskThatRepaysWaking; }

  // Several tasks for each thread, so that a slow one holds nobody up, if they are long enough.
  int64_t task_count(double cycles) const {
    constexpr int64_t kTasksPerThread = 4;
    if (cycles < 2 * kTaskForAnAwakeThread) return 1;
    const int64_t threads = width();
    const auto count_of = [&](double shortest, int64_t most) {
      return static_cast<int64_t>(std::clamp(cycles / shortest, 1.0, static_cast<double>(most)));
    };
    const int64_t count = count_of(kTaskThatRepaysWaking, threads == 1 ? 1 : kTasksPerThread * threads);
    return count > threads ? count / threads * threads : count_of(shortest_task(), threads);
  }

  // Covers [0, count) with ranges, for items that each take about this many cycles.
  void for_ranges(int64_t count, int64_t cycles_each, FunctionRef<void(Range)> task) const {
    const int64_t tasks = std::min(count, task_count(static_cast<double>(count) * static_cast<double>(cycles_each)));
    parallel_for(tasks, [&](int64_t index) { task(part_of(count, tasks, index)); });
  }

  static constexpr double kTaskThatRepaysWaking = 10'000;
  // No pool takes shorter tasks.
  static constexpr double kTaskForAnAwakeThread = 2'500;
};

// For a kernel that runs inside another's task.
class CallingThread final : public Threads {
 public:
  void parallel_for(int64_t count, FunctionRef<void(int64_t)> task) const override {
    for (int64_t index = 0; index < count; ++index) task(index);
  }
  int64_t width() const override { return 1; }
};

}  // namespace cleave::kernels
