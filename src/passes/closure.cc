// Dinic's algorithm, without recursion.
#include "passes/closure.h"

#include <algorithm>

namespace cleave {
namespace {

constexpr int kSource = 0;
constexpr int kSink = 1;
constexpr int kUnreached = -1;

}  // namespace

int ClosureProblem::add_item(int64_t gain) {
  const auto item = static_cast<int>(outgoing_.size());
  outgoing_.emplace_back();
  if (gain > 0) add_edge(kSource, item, gain);
  if (gain < 0) add_edge(item, kSink, -gain);
  return item;
}

void ClosureProblem::require(int item, int required) { add_edge(item, required, kUnbounded); }
void ClosureProblem::forbid(int item) { add_edge(item, kSink, kUnbounded); }

void ClosureProblem::add_edge(int from, int to, int64_t room) {
  outgoing_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, room});
  outgoing_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

bool ClosureProblem::find_levels() {
  levels_.assign(outgoing_.size(), kUnreached);
  levels_[kSource] = 0;
  std::vector<int> queue{kSource};
  for (size_t next = 0; next < queue.size(); ++next) {
    for (const int index : outgoing_[queue[next]]) {
      const Edge& edge = edges_[index];
      if (edge.room == 0 || levels_[edge.to] != kUnreached) continue;
      levels_[edge.to] = levels_[queue[next]] + 1;
      queue.push_back(edge.to);
    }
  }
  return levels_[kSink] != kUnreached;
}

void ClosureProblem::push_blocking_flow() {
  std::vector<size_t> tried(outgoing_.size(), 0);
  std::vector<int> path;
  while (true) {
    const int at = path.empty() ? kSource : edges_[path.back()].to;
    if (at == kSink) {
      const auto narrowest = std::ranges::min_element(path, {}, [&](int index) { return edges_[index].room; });
      const int64_t flow = edges_[*narrowest].room;
      for (const int index : path) {
        edges_[index].room -= flow;
        edges_[index ^ 1].room += flow;
      }
      path.erase(narrowest, path.end());
    } else if (tried[at] < outgoing_[at].size()) {
      const int index = outgoing_[at][tried[at]];
      const bool leads_on = edges_[index].room > 0 && levels_[edges_[index].to] == levels_[at] + 1;
      if (leads_on) {
        path.push_back(index);
      } else {
        ++tried[at];
      }
    } else if (at == kSource) {
      return;
    } else {
      levels_[at] = kUnreached;
      path.pop_back();
    }
  }
}

std::vector<bool> ClosureProblem::solve() {
  while (find_levels()) push_blocking_flow();
  std::vector<bool> is_chosen;
  for (const int level : levels_) is_chosen.push_back(level != kUnreached);
  return is_chosen;
}

}  // namespace cleave
