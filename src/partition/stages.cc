#include "partition/stages.h"

#include <algorithm>
#include <cmath>
#include <numeric>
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

uint64_t least_bytes(const Value& value) {
  double count = 1;
  for (const Dim size : value.type().shape.value_or(Shape{})) {
    const Dim least = size.substitute([](Dim) { return Dim(1); });
    count *= static_cast<double>(std::max<int64_t>(least.constant().value_or(1), 0));
  }
  constexpr double kMostBytes = 1e15;
  return static_cast<uint64_t>(std::min(count * bit_width(value.dtype()) / 8, kMostBytes));
}

// The positions at which a tensor is written and last read. One that comes from elsewhere is there from the start.
struct Lifetime {
  size_t first = 0;
  size_t last = 0;
  bool is_written = false;
  size_t reads = 0;
};

// For each position, the bytes of the activations that are alive while its task runs.
std::vector<uint64_t> live_bytes(const Workload& workload, const TaskList& tasks) {
  std::unordered_map<const Value*, Lifetime> lifetimes;
  for (size_t position = 0; position < tasks.size(); ++position) {
    for (const Node* node : workload.tasks()[tasks[position]].group) {
      for_each_operand(*node, [&](const Value& value) {
        const bool is_input = value.producer() == nullptr && value.graph() == &node->graph();
        if (!is_input && workload.producer_of(value) < 0) return;
        lifetimes[&value].last = position;
        ++lifetimes[&value].reads;
      });
      for (const Value* result : node->outputs()) lifetimes[result] = {position, position, true};
    }
  }
  std::vector<uint64_t> bytes(tasks.size() + 1, 0);
  // NOLINTNEXTLINE(bugprone-nondeterministic-pointer-iteration-order): sums of integers have no order.
  for (const auto& [value, lifetime] : lifetimes) {
    const bool is_handed_on = lifetime.is_written && lifetime.reads < value->uses().size();
    // The floats inside a quantised operator never exist.
    if (lifetime.is_written && !is_handed_on && lifetime.first == lifetime.last) continue;
    bytes[lifetime.first] += least_bytes(*value);
    bytes[is_handed_on ? tasks.size() : lifetime.last + 1] -= least_bytes(*value);
  }
  std::partial_sum(bytes.begin(), bytes.end(), bytes.begin());
  bytes.pop_back();
  return bytes;
}

// A stage as it grows. A tensor that passes over it counts too, since the runner holds it meanwhile.
class Footprint {
 public:
  void add(const Task& task, uint64_t live) {
    weights_ = counter_.add(task);
    activations_ = std::max(activations_, live);
  }
  uint64_t weights() const { return weights_; }
  uint64_t total() const { return weights_ + activations_; }

 private:
  WeightCounter counter_;
  uint64_t weights_ = 0;
  uint64_t activations_ = 0;
};

// From the end back: entry i is the first position from which the rest fits in i stages.
std::vector<size_t> earliest_starts(const Workload& workload, const TaskList& tasks, const std::vector<uint64_t>& live,
                                    uint64_t limit) {
  std::vector<size_t> starts{tasks.size()};
  while (starts.back() > 0) {
    Footprint footprint;
    size_t start = starts.back();
    for (; start > 0; --start) {
      footprint.add(workload.tasks()[tasks[start - 1]], live[start - 1]);
      if (footprint.total() > limit) break;
    }
    if (start == starts.back()) {
      fail("{} alone has {} bytes of weights and {} of activations, more than --memory allows",
           workload.tasks()[tasks[start - 1]].node->describe(), footprint.weights(), live[start - 1]);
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

uint64_t activation_bytes(const Workload& workload, const TaskList& tasks) {
  return tasks.empty() ? 0 : std::ranges::max(live_bytes(workload, tasks));
}

std::vector<TaskList> cut_into_stages(const Workload& workload, const TaskList& tasks, uint64_t limit, size_t fewest) {
  const std::vector<uint64_t> live = live_bytes(workload, tasks);
  std::vector<size_t> starts = earliest_starts(workload, tasks, live, limit);
  starts.resize(std::max(starts.size(), std::min(fewest, tasks.size()) + 1), 0);
  if (starts.size() <= 2) return {tasks};
  const std::vector<int64_t> crossing = bytes_crossing(workload, tasks);

  std::vector<TaskList> stages;
  size_t begin = 0;
  for (size_t left = starts.size() - 1; left > 1; --left) {
    const double rest = static_cast<double>(weight_bytes(workload, TaskList(tasks.begin() + begin, tasks.end())));
    const double share = std::max(rest / static_cast<double>(left), 1.0);
    std::optional<std::tuple<double, int64_t, double, size_t>> best;
    Footprint footprint;
    for (size_t end = begin + 1; end + left - 1 <= tasks.size(); ++end) {
      footprint.add(workload.tasks()[tasks[end - 1]], live[end - 1]);
      if (footprint.total() > limit) break;
      const double imbalance = std::fabs(static_cast<double>(footprint.weights()) / share - 1);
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
