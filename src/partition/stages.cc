#include "partition/stages.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "base/error.h"

namespace cleave {
namespace {

// How far a stage may be from an equal share, for the sake of a narrower cut.
constexpr double kSlack = 0.1;

class WeightCounter {
 public:
  uint64_t add(const Task& task) {
    for (const Value* weight : task.weights) {
      if (seen_.insert(weight).second) bytes_ += weight->constant()->byte_size();
    }
    return bytes_;
  }

 private:
  std::unordered_set<const Value*> seen_;
  uint64_t bytes_ = 0;
};

// From the end back: entry i is the first position from which the rest fits in i stages.
std::vector<size_t> earliest_starts(const Workload& workload, const TaskList& tasks, uint64_t limit) {
  std::vector<size_t> starts{tasks.size()};
  while (starts.back() > 0) {
    WeightCounter counter;
    size_t start = starts.back();
    while (start > 0 && counter.add(workload.tasks()[tasks[start - 1]]) <= limit) --start;
    if (start == starts.back()) {
      fail("{} alone has {} bytes of weights, more than --memory allows",
           workload.tasks()[tasks[start - 1]].node->describe(), weight_bytes(workload, {tasks[start - 1]}));
    }
    starts.push_back(start);
  }
  return starts;
}

// Entry i is for a cut before position i.
std::vector<int64_t> bytes_crossing(const Workload& workload, const TaskList& tasks) {
  std::unordered_map<int, size_t> positions;
  for (size_t i = 0; i < tasks.size(); ++i) positions[tasks[i]] = i;
  std::vector<int64_t> bytes(tasks.size() + 1, 0);
  for (const Transfer& transfer : workload.transfers()) {
    if (!positions.contains(transfer.producer)) continue;
    const size_t first = positions.at(transfer.producer);
    size_t last = first;
    for (const int reader : transfer.readers)
      last = std::max(last, positions.contains(reader) ? positions.at(reader) : 0);
    bytes[first + 1] += transfer.bytes;
    bytes[last + 1] -= transfer.bytes;
  }
  for (size_t i = 1; i < bytes.size(); ++i) bytes[i] += bytes[i - 1];
  return bytes;
}

}  // namespace

uint64_t weight_bytes(const Workload& workload, const TaskList& tasks) {
  WeightCounter counter;
  uint64_t bytes = 0;
  for (const int task : tasks) bytes = counter.add(workload.tasks()[task]);
  return bytes;
}

std::vector<TaskList> cut_into_stages(const Workload& workload, const TaskList& tasks, uint64_t limit, size_t fewest) {
  std::vector<size_t> starts = earliest_starts(workload, tasks, limit);
  starts.resize(std::max(starts.size(), std::min(fewest, tasks.size()) + 1), 0);
  if (starts.size() <= 2) return {tasks};
  const std::vector<int64_t> crossing = bytes_crossing(workload, tasks);

  std::vector<TaskList> stages;
  size_t begin = 0;
  for (size_t left = starts.size() - 1; left > 1; --left) {
    const double rest = static_cast<double>(weight_bytes(workload, TaskList(tasks.begin() + begin, tasks.end())));
    const double share = std::max(rest / static_cast<double>(left), 1.0);
    std::optional<std::tuple<double, int64_t, double, size_t>> best;
    WeightCounter counter;
    for (size_t end = begin + 1; end + left - 1 <= tasks.size(); ++end) {
      const uint64_t bytes = counter.add(workload.tasks()[tasks[end - 1]]);
      if (bytes > limit) break;
      const double imbalance = std::fabs(static_cast<double>(bytes) / share - 1);
      const std::tuple candidate{std::max(imbalance, kSlack), crossing[end], imbalance, end};
      if (end >= starts[left - 1] && (!best || candidate < *best)) best = candidate;
    }
    const size_t end = std::get<3>(best.value());
    stages.emplace_back(tasks.begin() + begin, tasks.begin() + end);
    begin = end;
  }
  stages.emplace_back(tasks.begin() + begin, tasks.end());
  return stages;
}

}  // namespace cleave
