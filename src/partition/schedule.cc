#include "partition/schedule.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "passes/closure.h"

namespace cleave {
namespace {

using Tasks = std::vector<int>;
// The device of each segment in turn.
using Sequence = std::vector<int>;

class Scheduler {
 public:
  explicit Scheduler(const TaskGraph& graph)
      : graph_(graph),
        count_(static_cast<int>(graph.devices.size())),
        before_(count_),
        after_(count_),
        touching_(count_) {
    for (size_t index = 0; index < graph.transfers.size(); ++index) {
      const Transfer& transfer = graph.transfers[index];
      touching_[transfer.producer].push_back(static_cast<int>(index));
      for (const int reader : transfer.readers) {
        before_[reader].push_back(transfer.producer);
        after_[transfer.producer].push_back(reader);
        touching_[reader].push_back(static_cast<int>(index));
      }
    }
  }

  std::vector<Sequence> shortest_sequences() const {
    const std::set<int> devices(graph_.devices.begin(), graph_.devices.end());
    std::vector<Sequence> found;
    for (const int first : devices) found.push_back(greedy_sequence(first, *devices.rbegin() + 1));
    if (found.empty()) return {Sequence{}};
    if (devices.size() > 2) std::ranges::copy(searched_sequences(devices), std::back_inserter(found));
    const size_t shortest = std::ranges::min(found, {}, &Sequence::size).size();
    std::erase_if(found, [&](const Sequence& sequence) { return sequence.size() > shortest; });
    std::ranges::sort(found);
    found.erase(std::unique(found.begin(), found.end()), found.end());
    return found;
  }

  Schedule windows_for(const Sequence& sequence) const {
    std::map<int, std::vector<int>> slots;
    for (size_t segment = 0; segment < sequence.size(); ++segment)
      slots[sequence[segment]].push_back(static_cast<int>(segment));
    Schedule schedule{sequence, {}, Tasks(count_), Tasks(count_)};
    for (int task = 0; task < count_; ++task) {
      int bound = 0;
      for (const int producer : before_[task]) bound = std::max(bound, schedule.earliest[producer]);
      schedule.earliest[task] = *std::ranges::lower_bound(slots[graph_.devices[task]], bound);
    }
    for (int task = count_ - 1; task >= 0; --task) {
      auto bound = static_cast<int>(sequence.size());
      for (const int reader : after_[task]) bound = std::min(bound, schedule.latest[reader]);
      schedule.latest[task] = *(std::ranges::upper_bound(slots[graph_.devices[task]], bound) - 1);
    }
    schedule.segments = schedule.earliest;
    return schedule;
  }

  // Offers each segment in turn to the tasks that could be in it, until none accepts.
  void lower_bytes(Schedule& schedule) const {
    // These keep the time in seconds where thousands of tasks could each be in hundreds of segments.
    constexpr int64_t kMostOffers = 100'000;
    constexpr int kNearby = 3;
    const auto count = static_cast<int>(schedule.devices.size());
    std::vector<std::set<int>> movable(count);
    int64_t possible = 0;
    for (int task = 0; task < count_; ++task) {
      if (schedule.earliest[task] != schedule.latest[task]) movable[schedule.segments[task]].insert(task);
      possible += schedule.latest[task] - schedule.earliest[task];
    }
    const int reach = possible > kMostOffers ? kNearby : count;
    int64_t offers = 0;
    for (bool has_gained = true; has_gained && offers < kMostOffers;) {
      has_gained = false;
      for (int segment = 0; segment < count; ++segment) {
        Tasks guests;
        for (int other = std::max(segment - reach, 0); other < std::min(segment + reach + 1, count); ++other) {
          if (other == segment || schedule.devices[other] != schedule.devices[segment]) continue;
          std::ranges::copy_if(movable[other], std::back_inserter(guests), [&](int task) {
            return schedule.earliest[task] <= segment && segment <= schedule.latest[task];
          });
        }
        offers += std::ssize(guests);
        for (const int task : best_to_move(guests, segment, schedule.segments)) {
          movable[std::exchange(schedule.segments[task], segment)].erase(task);
          movable[segment].insert(task);
          has_gained = true;
        }
      }
    }
  }

 private:
  // For each task, the most changes of device on any path onwards.
  Tasks changes_ahead() const {
    Tasks changes(count_, 0);
    for (int task = count_ - 1; task >= 0; --task) {
      for (const int reader : after_[task]) {
        changes[task] =
            std::max(changes[task], changes[reader] + (graph_.devices[reader] != graph_.devices[task] ? 1 : 0));
      }
    }
    return changes;
  }

  // A segment loses nothing by taking every task that it can, so only the order of the devices is open.
  Sequence greedy_sequence(int device, int device_count) const {
    const Tasks changes = changes_ahead();
    std::vector<Tasks> ready(device_count);
    Tasks urgency(device_count, -1);
    std::vector<size_t> waiting(count_);
    const auto release = [&](int task) {
      ready[graph_.devices[task]].push_back(task);
      urgency[graph_.devices[task]] = std::max(urgency[graph_.devices[task]], changes[task]);
    };
    for (int task = 0; task < count_; ++task) {
      waiting[task] = before_[task].size();
      if (waiting[task] == 0) release(task);
    }
    Sequence sequence;
    for (int done = 0; done < count_; device = static_cast<int>(std::ranges::max_element(urgency) - urgency.begin())) {
      if (!ready[device].empty()) sequence.push_back(device);
      for (; !ready[device].empty(); ++done) {
        const int task = ready[device].back();
        ready[device].pop_back();
        for (const int reader : after_[task]) {
          if (--waiting[reader] == 0) release(reader);
        }
      }
      urgency[device] = -1;
    }
    return sequence;
  }

  // With three devices or more the problem is NP-hard. This searches breadth first, and gives up beyond a budget.
  std::vector<Sequence> searched_sequences(const std::set<int>& devices) const {
    constexpr size_t kMostKept = 16;
    int64_t budget = 4'000'000;
    const std::vector<bool> all(count_, true);
    std::map<std::vector<bool>, std::vector<Sequence>> level{{std::vector<bool>(count_), {Sequence{}}}};
    while (!level.contains(all)) {
      decltype(level) next;
      for (const auto& [done, sequences] : level) {
        for (const int device : devices) {
          budget -= count_;
          if (budget < 0) return {};
          std::vector<bool> more = done;
          for (int task = 0; task < count_; ++task) {
            const auto is_done = [&](int producer) { return more[producer]; };
            if (graph_.devices[task] == device && std::ranges::all_of(before_[task], is_done)) more[task] = true;
          }
          for (size_t i = 0; more != done && i < sequences.size() && next[more].size() < kMostKept; ++i) {
            next[more].emplace_back(sequences[i]).push_back(device);
          }
        }
      }
      level = std::move(next);
    }
    return level.at(all);
  }

  // Finds exactly which guests should move to `target`, as a closure: a task brings along the neighbours that would
  // otherwise be out of order, a tensor gains its bytes if all its tasks gather there, and loses them if they part.
  Tasks best_to_move(const Tasks& guests, int target, const Tasks& segments) const {
    ClosureProblem problem;
    std::map<int, int> items;
    std::set<int> transfers;
    for (const int task : guests) items[task] = problem.add_item(0);
    for (const auto& [task, item] : items) {
      const bool moves_later = segments[task] < target;
      for (const int neighbour : moves_later ? after_[task] : before_[task]) {
        if (moves_later ? segments[neighbour] >= target : segments[neighbour] <= target) continue;
        items.contains(neighbour) ? problem.require(item, items.at(neighbour)) : problem.forbid(item);
      }
      transfers.insert(touching_[task].begin(), touching_[task].end());
    }
    for (const int index : transfers) {
      const Transfer& transfer = graph_.transfers[index];
      Tasks tasks = transfer.readers;
      tasks.push_back(transfer.producer);
      const bool can_gather =
          std::ranges::all_of(tasks, [&](int task) { return segments[task] == target || items.contains(task); });
      const bool is_inner = std::ranges::all_of(tasks, [&](int task) { return segments[task] == segments[tasks[0]]; });
      const int gathered = problem.add_item(can_gather ? transfer.bytes : 0);
      const int disturbed = problem.add_item(is_inner ? -transfer.bytes : 0);
      for (const int task : tasks) {
        if (!items.contains(task)) continue;
        problem.require(gathered, items.at(task));
        problem.require(items.at(task), disturbed);
      }
    }
    const std::vector<bool> is_chosen = problem.solve();
    Tasks chosen;
    std::ranges::copy_if(guests, std::back_inserter(chosen), [&](int task) { return is_chosen[items.at(task)]; });
    return chosen;
  }

  const TaskGraph& graph_;
  int count_;
  std::vector<Tasks> before_;
  std::vector<Tasks> after_;
  // The transfers that each task takes part in.
  std::vector<Tasks> touching_;
};

}  // namespace

Schedule fewest_segments(const TaskGraph& graph) {
  const Scheduler scheduler(graph);
  return scheduler.windows_for(scheduler.shortest_sequences().front());
}

Schedule best_schedule(const TaskGraph& graph) {
  const Scheduler scheduler(graph);
  Schedule best;
  int64_t fewest = INT64_MAX;
  for (const Sequence& sequence : scheduler.shortest_sequences()) {
    Schedule schedule = scheduler.windows_for(sequence);
    for (const Tasks& start : {schedule.latest, schedule.earliest}) {
      schedule.segments = start;
      scheduler.lower_bytes(schedule);
      const int64_t bytes = boundary_bytes(graph, schedule.segments);
      if (bytes < fewest) best = schedule;
      fewest = std::min(fewest, bytes);
    }
  }
  return best;
}

int64_t boundary_bytes(const TaskGraph& graph, const std::vector<int>& segments) {
  int64_t bytes = 0;
  for (const Transfer& transfer : graph.transfers) {
    const auto is_apart = [&](int reader) { return segments[reader] != segments[transfer.producer]; };
    if (std::ranges::any_of(transfer.readers, is_apart)) bytes += transfer.bytes;
  }
  return bytes;
}

}  // namespace cleave
