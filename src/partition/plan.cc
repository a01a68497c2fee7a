#include "partition/plan.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "base/error.h"
#include "ir/copying.h"

namespace cleave {
namespace {

// A hand-over takes about as long as a phone's CPU needs for this many operations.
constexpr double kWorkPerHandOver = 1e7;
// In a small model, anything above this share stays where it is all the same.
constexpr double kLargestIslandShare = 0.02;

// The tasks that run once come first, so they and the others are scheduled apart.
struct Phase {
  TaskList tasks;
  std::vector<std::string> devices;
  TaskGraph graph;

  Phase(const Workload& workload, const Placements& placements, bool once) {
    std::vector<int> numbers(placements.size(), -1);
    for (int task = 0; task < std::ssize(placements); ++task) {
      if (workload.tasks()[task].once != once) continue;
      numbers[task] = static_cast<int>(tasks.size());
      tasks.push_back(task);
      const auto known = std::ranges::find(devices, placements[task].device);
      graph.devices.push_back(static_cast<int>(known - devices.begin()));
      if (known == devices.end()) devices.push_back(placements[task].device);
    }
    for (const Transfer& transfer : workload.transfers()) {
      if (numbers[transfer.producer] < 0) continue;
      Transfer& inner = graph.transfers.emplace_back(Transfer{numbers[transfer.producer], {}, transfer.bytes});
      for (const int reader : transfer.readers) {
        if (numbers[reader] >= 0) inner.readers.push_back(numbers[reader]);
      }
    }
  }
};

// An island is what keeps an accelerator's segment alive: those of its tasks that fit in no other.
std::vector<TaskList> islands_in(const Phase& phase, const Schedule& schedule) {
  std::vector<TaskList> islands(schedule.devices.size());
  for (size_t i = 0; i < phase.tasks.size(); ++i) {
    const bool is_bound = schedule.earliest[i] == schedule.latest[i];
    if (is_bound && phase.devices[phase.graph.devices[i]] != kHostDevice)
      islands[schedule.earliest[i]].push_back(phase.tasks[i]);
  }
  return islands;
}

void dissolve_islands(const Workload& workload, Placements& placements, bool once) {
  const double least_work = std::min(kWorkPerHandOver, kLargestIslandShare * workload.total_work());
  while (true) {
    const Phase phase(workload, placements, once);
    const Schedule schedule = fewest_segments(phase.graph);
    Placements moved = placements;
    for (const TaskList& island : islands_in(phase, schedule)) {
      double work = 0;
      for (const int task : island) work += placements[task].is_pinned ? least_work : workload.tasks()[task].work;
      if (work >= least_work) continue;
      for (const int task : island)
        moved[task] = {std::string(kHostDevice), "too little work for a segment of its own"};
    }
    if (fewest_segments(Phase(workload, moved, once).graph).devices.size() >= schedule.devices.size()) return;
    placements = std::move(moved);
  }
}

std::vector<std::string> reasons_for(const Workload& workload, const Placements& placements, const TaskList& tasks) {
  // In the order of first appearance, except that an island is only ever a consequence.
  std::vector<std::pair<std::string_view, TaskList>> groups;
  std::map<std::string_view, size_t> places;
  for (const int task : tasks) {
    if (placements[task].reason.empty()) continue;
    const auto [place, is_new] = places.try_emplace(placements[task].reason, groups.size());
    if (is_new) groups.push_back({placements[task].reason, {}});
    groups[place->second].second.push_back(task);
  }
  std::ranges::stable_partition(groups, [](const auto& group) { return !group.first.starts_with("too little work"); });
  std::vector<std::string> reasons;
  for (const auto& [reason, members] : groups) {
    const std::string others = members.size() > 1 ? format(" and {} more", members.size() - 1) : "";
    reasons.push_back(format("{}: {}{}", reason, workload.tasks()[members.front()].node->describe(), others));
  }
  return reasons;
}

class Planner {
 public:
  Planner(const Workload& workload, const PlanOptions& options) : workload_(workload), options_(options) {}

  Plan run(Placements placements) {
    plan_.placements = std::move(placements);
    for (const bool once : {true, false}) {
      if (options_.has_host) dissolve_islands(workload_, plan_.placements, once);
      const Phase phase(workload_, plan_.placements, once);
      const Schedule schedule = best_schedule(phase.graph);
      std::vector<TaskList> runs(schedule.devices.size());
      for (size_t i = 0; i < phase.tasks.size(); ++i) runs[schedule.segments[i]].push_back(phase.tasks[i]);
      for (const TaskList& run : runs) add_run(run);
    }
    return std::move(plan_);
  }

 private:
  void add_run(const TaskList& run) {
    for (auto begin = run.begin(); begin != run.end();) {
      const auto end = std::find_if(begin + 1, run.end(), [&](int task) { return options_.cuts.contains(task); });
      add_stages({begin, end},
                 begin == run.begin() ? "" : "the device cannot compile it together with the segment before");
      begin = end;
    }
  }

  void add_stages(const TaskList& tasks, std::string why_apart) {
    const std::string& device = plan_.placements[tasks.front()].device;
    const bool once = workload_.tasks()[tasks.front()].once;
    const auto is_pinned = [&](int task) { return plan_.placements[task].is_pinned; };
    const bool is_shared = options_.peers.size() > 1 && device == options_.peers.front() && !once &&
                           std::ranges::none_of(tasks, is_pinned);
    const std::vector<TaskList> stages =
        cut_into_stages(workload_, tasks, options_.memory, is_shared ? options_.peers.size() : 1);
    for (size_t i = 0; i < stages.size(); ++i) {
      Segment& segment = plan_.segments.emplace_back(segment_of(workload_, stages[i]));
      segment.device = is_shared ? options_.peers[i * options_.peers.size() / stages.size()] : device;
      segment.once = once;
      segment.reasons = reasons_for(workload_, plan_.placements, stages[i]);
      if (once) segment.reasons.emplace_back("it depends only on constant inputs");
      if (!why_apart.empty()) segment.reasons.push_back(std::exchange(why_apart, ""));
      if (stages.size() > 1) {
        segment.reasons.push_back(format("stage {} of {}, by the memory that it takes", i + 1, stages.size()));
      }
      if (segment.reasons.empty()) segment.reasons.emplace_back("the preferred device");
    }
  }

  const Workload& workload_;
  const PlanOptions& options_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const Workload& workload, Placements placements, const PlanOptions& options) {
  return Planner(workload, options).run(std::move(placements));
}

Segment segment_of(const Workload& workload, TaskList tasks) {
  Segment segment{.tasks = std::move(tasks)};
  std::unordered_set<const Node*> members;
  for (const int index : segment.tasks) {
    const Task& task = workload.tasks()[index];
    segment.work += task.work;
    for (const Nodes* nodes : {&task.preparation, &task.group}) {
      std::ranges::copy_if(*nodes, std::back_inserter(segment.nodes),
                           [&](const Node* node) { return members.insert(node).second; });
    }
  }

  const Graph& graph = workload.model().graph();
  const auto is_outside = [&](const Use& use) {
    const Node* reader = use.user;
    while (&reader->graph() != &graph) reader = reader->graph().owner();
    return !members.contains(reader);
  };
  std::unordered_set<const Value*> read;
  for (const Node* node : segment.nodes) {
    for_each_operand(*node, [&](Value& value) {
      if (value.graph() == &graph && !members.contains(value.producer()) && read.insert(&value).second) {
        segment.inputs.push_back(&value);
      }
    });
    for (Value* output : node->outputs()) {
      if (workload.producer_of(*output) >= 0 && std::ranges::any_of(output->uses(), is_outside))
        segment.outputs.push_back(output);
    }
  }
  return segment;
}

std::unique_ptr<Model> extract(const Workload& workload, const Segment& segment) {
  const Model& whole = workload.model();
  auto model = std::make_unique<Model>(whole.opset, whole.schemas);
  model->domains = whole.domains;
  Graph& graph = model->graph();
  graph.name = whole.graph().name;
  ValueMap copies;
  for (const Value* input : segment.inputs) {
    if (input->producer() != nullptr && input->dtype() == DType::kUnknown) {
      fail("\"{}\" would pass between segments, but is not a tensor of a known type; place its readers with it",
           input->label());
    }
    copies[input] = graph.add_input({input->label()}, input->type());
  }
  copy_nodes(segment.nodes, graph, copies);
  for (const Value* output : segment.outputs) {
    // What rewriting learnt of a type, inference alone may not find again.
    Graph::set_type(*copies.at(output), output->type());
    graph.add_output({output->label()}, copies.at(output));
  }
  return model;
}

double share_on(const Workload& workload, const Placements& placements, std::string_view device) {
  double work = 0;
  for (size_t task = 0; task < placements.size(); ++task) {
    if (placements[task].device == device) work += workload.tasks()[task].work;
  }
  return work / std::max(workload.total_work(), 1.0);
}

}  // namespace cleave
