#include "partition/search.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "ops/ops.h"

namespace cleave {
namespace {

constexpr int kMostRounds = 6;
// So many suspects move at first, and twice as many in each later round.
constexpr size_t kFirstSuspects = 4;
constexpr double kLeastShare = 0.5;
// A move that gains less than this many dB is taken back.
constexpr double kLeastGain = 0.5;
// A task is a suspect if its result is this much noisier than its operands, and than plain rounding to 16 bits.
constexpr double kSuspectGrowth = 3;
constexpr double kRoundingNoise = 2e-7;
// Suspects that add this share of the worst one's noise move with it.
constexpr double kSimilarShare = 0.25;

double to_db(double noise) { return std::min(kExactDb, -10 * std::log10(noise)); }

bool is_twin(const Node& a, const Node& b) {
  const auto same_type = [](const Value* x, const Value* y) {
    return x == y || (x != nullptr && y != nullptr && x->type() == y->type());
  };
  return &a.op() == &b.op() && a.attributes() == b.attributes() &&
         std::ranges::equal(a.inputs(), b.inputs(), same_type);
}

class Search {
 public:
  Search(const Workload& workload, Placements placements, PlanOptions options, const std::string& device,
         TestBench& bench)
      : workload_(workload),
        placements_(std::move(placements)),
        options_(std::move(options)),
        device_(device),
        bench_(bench) {}

  SearchResult run(double min_db) {
    attempt(placements_, /*least_db=*/-HUGE_VAL);
    std::vector<Suspect> suspects;
    bool is_stale = true;
    for (int round = 0; round < kMostRounds && result_.measurement.db < min_db && options_.has_host; ++round) {
      if (is_stale) suspects = find_suspects();
      Placements moved = placements_;
      for (const Suspect& suspect : take_worst(suspects, kFirstSuspects << round))
        moved[suspect.task] = {std::string(kHostDevice), suspect.reason};
      if (share_on(workload_, moved, device_) == share_on(workload_, placements_, device_)) break;
      is_stale = keeps_enough(moved) && attempt(moved, std::min(min_db, result_.measurement.db + kLeastGain));
    }
    if (result_.measurement.db < min_db && options_.has_host) move_one_end(min_db);
    return std::move(result_);
  }

  std::vector<Suspect> worst_suspects_of(SearchResult found) {
    result_ = std::move(found);
    std::vector<Suspect> suspects = find_suspects();
    return take_worst(suspects, kFirstSuspects);
  }

 private:
  bool can_move(int task) const { return placements_[task].device == device_ && !placements_[task].is_pinned; }
  bool keeps_enough(const Placements& moved) const {
    return share_on(workload_, moved, device_) >= kLeastShare * first_share_;
  }

  // Measures a placement, and adopts it if it reaches `least_db`.
  bool attempt(Placements placements, double least_db) {
    while (true) {
      Plan plan = make_plan(workload_, placements, options_);
      Measurement measurement = bench_.measure(plan);
      if (measurement.failed_segment) {
        isolate_failure(plan.segments[*measurement.failed_segment].tasks, measurement.failure, placements);
        continue;
      }
      const double share = share_on(workload_, plan.placements, device_);
      if (result_.tried.empty()) first_share_ = share;
      result_.tried.push_back({share, plan.segments.size(), measurement.db});
      if (measurement.db < least_db) return false;
      placements_ = std::move(placements);
      result_.plan = std::move(plan);
      result_.measurement = std::move(measurement);
      return true;
    }
  }

  // Halves the failing tasks until one is left. If both halves pass, it is their size that fails, and they stay apart.
  void isolate_failure(TaskList tasks, std::string failure, Placements& placements) {
    while (tasks.size() > 1) {
      const auto middle = tasks.begin() + std::ssize(tasks) / 2;
      const int cut = *middle;
      bool has_failed = false;
      for (const TaskList& half : {TaskList(tasks.begin(), middle), TaskList(middle, tasks.end())}) {
        std::string own_failure = bench_.failure_of(segment_of(workload_, half));
        has_failed = !own_failure.empty();
        if (!has_failed) continue;
        tasks = half;
        failure = std::move(own_failure);
        break;
      }
      if (has_failed) continue;
      options_.cuts.insert(cut);
      return;
    }
    const Node& culprit = *workload_.tasks()[tasks.front()].node;
    if (placements[tasks.front()].is_pinned || !options_.has_host) {
      fail("{} must be on the {}, which {}", culprit.describe(), device_, failure);
    }
    for (size_t task = 0; task < placements.size(); ++task) {
      const bool is_free = placements[task].device == device_ && !placements[task].is_pinned;
      if (!is_free || !is_twin(culprit, *workload_.tasks()[task].node)) continue;
      placements[task] = placements_[task] = {std::string(kHostDevice), format("the {} {}", device_, failure)};
      result_.failed.push_back({static_cast<int>(task), 1, placements[task].reason});
    }
  }

  Values watchable_results() const {
    Values results;
    for (const Task& task : workload_.tasks()) {
      const Node& node = *task.node;
      // A product that is also an output often keeps the HTP's compiler from finalising the graph.
      if (node.has(kReshapes) || node.is(op::Transpose) || node.is(op::Mul)) continue;
      if (node.is(op::QuantizeLinear) || node.is(op::DequantizeLinear)) continue;
      if (!node.output()->uses().empty() && is_numeric(node.output()->dtype())) results.push_back(node.output());
    }
    return results;
  }

  // From the front, in ever longer stretches, until a result is noisy enough to explain the outputs' error. An early
  // stretch needs only the start of the model to run, and one that the device fails on is passed over.
  Measurement watch_results() {
    constexpr size_t kShortestStretch = 24;
    constexpr size_t kGrowth = 4;
    const Values results = watchable_results();
    Measurement seen;
    for (size_t begin = 0; begin < results.size();) {
      const size_t end = std::min(results.size(), std::max(kShortestStretch, kGrowth * begin));
      const Values stretch(results.begin() + begin, results.begin() + end);
      seen.noise.merge(bench_.watch(result_.plan, stretch, result_.measurement.worst_sample).noise);
      const auto explains = [&](const auto& entry) { return to_db(entry.second) < result_.measurement.db; };
      if (std::ranges::any_of(seen.noise, explains)) break;
      begin = end;
    }
    return seen;
  }

  // The tasks at which error enters, the worst first.
  std::vector<Suspect> find_suspects() {
    const Measurement probe = watch_results();
    const std::vector<Task>& tasks = workload_.tasks();
    std::vector<TaskList> producers(tasks.size());
    for (const Transfer& transfer : workload_.transfers()) {
      for (const int reader : transfer.readers) producers[reader].push_back(transfer.producer);
    }

    std::vector<Suspect> suspects;
    std::vector<double> noise(tasks.size(), 0);
    for (int task = 0; task < std::ssize(tasks); ++task) {
      double before = 0;
      for (const int producer : producers[task]) before = std::max(before, noise[producer]);
      const auto found = probe.noise.find(tasks[task].node->output());
      noise[task] = found != probe.noise.end() ? found->second : before;
      if (noise[task] < kSuspectGrowth * std::max(before, kRoundingNoise)) continue;
      const std::string reason = format("accuracy falls to {:.0f} dB on the {}", to_db(noise[task]), device_);
      if (result_.plan.placements[task].device == device_) {
        suspects.push_back({task, noise[task] - before, reason});
        for (const int producer : producers[task]) {
          if (tasks[producer].node->is(op::Mul)) suspects.push_back({producer, noise[task] - before, reason});
        }
        continue;
      }
      // On the CPU a task can only magnify the error of its operands.
      for (const int producer : feeders_of(task, producers)) {
        suspects.push_back(
            {producer, noise[task] - before, format("{} magnifies its error", tasks[task].node->op().name)});
      }
    }
    std::erase_if(suspects, [&](const Suspect& suspect) { return !can_move(suspect.task); });
    std::ranges::stable_sort(suspects, std::greater(), &Suspect::added_noise);
    return suspects;
  }

  // The nearest tasks on the device before this one.
  std::set<int> feeders_of(int task, const std::vector<TaskList>& producers) const {
    std::set<int> found;
    std::set<int> seen;
    for (TaskList open{task}; !open.empty();) {
      const int next = open.back();
      open.pop_back();
      for (const int producer : producers[next]) {
        if (!seen.insert(producer).second) continue;
        if (result_.plan.placements[producer].device == device_) {
          found.insert(producer);
        } else {
          open.push_back(producer);
        }
      }
    }
    return found;
  }

  // Takes from the list up to `most` of the worst, and any more of the same operator that are about as bad.
  std::vector<Suspect> take_worst(std::vector<Suspect>& suspects, size_t most) const {
    std::vector<Suspect> taken;
    if (suspects.empty()) return taken;
    const Suspect worst = suspects.front();
    std::erase_if(suspects, [&](const Suspect& suspect) {
      const bool is_alike = workload_.tasks()[suspect.task].node->is(workload_.tasks()[worst.task].node->op());
      if (suspect.added_noise < kSimilarShare * worst.added_noise || (taken.size() >= most && !is_alike)) return false;
      taken.push_back(suspect);
      return true;
    });
    return taken;
  }

  Placements with_end_moved(bool from_front, double share) const {
    Placements moved = placements_;
    const auto count = static_cast<int>(moved.size());
    double spare = (share_on(workload_, moved, device_) - (1 - share) * first_share_) * workload_.total_work();
    for (int i = 0; i < count; ++i) {
      const int task = from_front ? i : count - 1 - i;
      if (!can_move(task)) continue;
      spare -= workload_.tasks()[task].work;
      if (spare < 0) break;
      moved[task] = {std::string(kHostDevice), format("the {}'s rounding errors add up", device_)};
    }
    return moved;
  }

  // Where no few tasks are to blame, fewer must run on the device.
  void move_one_end(double min_db) {
    const double share = share_on(workload_, placements_, device_);
    for (const bool from_front : {false, true}) {
      const Placements half = with_end_moved(from_front, kLeastShare);
      const Placements quarter = with_end_moved(from_front, kLeastShare / 2);
      if (share_on(workload_, half, device_) == share || !attempt(half, min_db)) continue;
      if (share_on(workload_, quarter, device_) < share) attempt(quarter, min_db);
      return;
    }
  }

  const Workload& workload_;
  Placements placements_;
  PlanOptions options_;
  const std::string& device_;
  TestBench& bench_;
  double first_share_ = 0;
  SearchResult result_;
};

}  // namespace

SearchResult search_plan(const Workload& workload, const Placements& placements, const PlanOptions& options,
                         const std::string& device, double min_db, TestBench& bench) {
  return Search(workload, placements, options, device, bench).run(min_db);
}

std::vector<Suspect> worst_suspects(const Workload& workload, const SearchResult& found, const std::string& device,
                                    TestBench& bench) {
  return Search(workload, found.plan.placements, {}, device, bench).worst_suspects_of(found);
}

}  // namespace cleave
