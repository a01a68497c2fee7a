#include "formats/tensorflow/regions.h"

#include <algorithm>

namespace cleave::tensorflow_format {
namespace {

// Each of these operators has a twin for references to variables.
bool is(const Operation& operation, std::string_view op, size_t input_count) {
  const std::string_view own = operation.op;
  return operation.inputs.size() == input_count && (own == op || (own.starts_with("Ref") && own.substr(3) == op));
}

}  // namespace

Regions::Regions(const FlatGraph& graph, const Edges& roots) : graph_(graph), ports_(graph.reachable_from(roots)) {
  if (std::ranges::none_of(ports_, [&](const auto& entry) { return is(graph[entry.first], "Merge", 2); })) return;
  find_guards();
  find_conditionals();
  find_frames();
}

bool Regions::is_sole_output(Edge edge) const {
  const auto found = ports_.find(edge.node);
  return found != ports_.end() && std::ranges::count(found->second, edge.port) == std::ssize(found->second);
}

const Conditional* Regions::conditional_of(int merge) const {
  const auto found = leaders_.find(merge);
  return found == leaders_.end() ? nullptr : &merges_.at(found->second);
}

const Frame* Regions::frame_of(int exit) const {
  const auto found = exits_.find(exit);
  return found == exits_.end() ? nullptr : &frames_.at(found->second);
}

bool Regions::is_loop_switch(int node) const {
  return is(graph_[node], "Switch", 2) && is(graph_[graph_[node].inputs[1].node], "LoopCond", 1);
}

Regions::Guards Regions::guards_of(Edge edge) const {
  Guards guards = guards_[edge.node];
  if (is(graph_[edge.node], "Switch", 2) && !is_loop_switch(edge.node)) {
    guards.emplace(graph_.behind_identities(graph_[edge.node].inputs[1]), edge.port);
  }
  return guards;
}

// A constant inside a branch is tied to it only by a control edge. The edges that close loops are left out.
std::vector<int> Regions::predecessors(int node) const {
  std::vector<int> nodes = graph_[node].controls;
  for (const Edge input : graph_[node].inputs) {
    if (!is(graph_[input.node], "NextIteration", 1)) nodes.push_back(input.node);
  }
  return nodes;
}

void Regions::find_guards() {
  guards_.resize(graph_.size());
  std::vector<bool> is_seen(graph_.size());
  // A node is pushed to be opened, and again to be finished once its predecessors are.
  std::vector<std::pair<int, bool>> stack;
  for (const auto& [node, ports] : ports_) stack.emplace_back(node, false);
  while (!stack.empty()) {
    const auto [node, is_open] = stack.back();
    stack.pop_back();
    if (is_open) combine_guards(node);
    if (is_seen[node]) continue;
    is_seen[node] = true;
    stack.emplace_back(node, true);
    for (const int predecessor : predecessors(node)) stack.emplace_back(predecessor, false);
  }
}

void Regions::combine_guards(int node) {
  constexpr size_t kMostGuards = 64;
  const Operation& operation = graph_[node];
  Guards& guards = guards_[node];
  for (const Edge input : operation.inputs) guards.merge(guards_of(input));
  for (const int control : operation.controls) guards.insert(guards_[control].begin(), guards_[control].end());
  if (guards.size() > kMostGuards) fail("\"{}\" lies inside more than {} conditionals", operation.name, kMostGuards);
  if (!is(operation, "Merge", 2)) return;

  const Guards second = guards_of(operation.inputs[1]);
  for (const auto& [predicate, value] : guards_of(operation.inputs[0])) {
    if (value > 1 || !second.contains({predicate, 1 - value})) continue;
    guards.erase({predicate, 0});
    guards.erase({predicate, 1});
    if (ports_.contains(node)) merges_[node] = {predicate, {{node, value == 1 ? 0 : 1}}, {predicate}};
    return;
  }
}

// Merges whose branches share a node become one conditional, so that nothing is computed twice.
void Regions::find_conditionals() {
  const auto leader_of = [&](int merge) {
    while (leaders_.at(merge) != merge) merge = leaders_[merge] = leaders_.at(leaders_.at(merge));
    return merge;
  };
  std::map<std::pair<Edge, int>, int> owners;
  for (auto& [merge, conditional] : merges_) {
    leaders_[merge] = merge;
    const Edge predicate = conditional.predicate;
    for (Edges pending = graph_[merge].inputs; !pending.empty();) {
      const Edge edge = pending.back();
      pending.pop_back();
      const Guards& guards = guards_[edge.node];
      if (guards.contains({predicate, 0}) || guards.contains({predicate, 1})) {
        const auto [owner, is_new] = owners.try_emplace({predicate, edge.node}, merge);
        leaders_[leader_of(owner->second)] = leader_of(merge);
        if (is_new) pending.insert(pending.end(), graph_[edge.node].inputs.begin(), graph_[edge.node].inputs.end());
      } else if (ports_.contains(edge.node) && !is(graph_[edge.node], "NextIteration", 1)) {
        conditional.entries.push_back(edge);
      }
    }
  }
  for (auto& [merge, conditional] : merges_) {
    Conditional& leader = merges_.at(leaders_[merge] = leader_of(merge));
    if (&leader == &conditional) continue;
    leader.results.push_back(conditional.results.front());
    leader.entries.insert(leader.entries.end(), conditional.entries.begin(), conditional.entries.end());
  }
}

std::string Regions::frame_entered_by(int node) const {
  return is(graph_[node], "Enter", 1) ? graph_[node].definition->text("frame_name") : "";
}

void Regions::find_frames() {
  // The frame and the index of the variable that each Merge and Switch serves.
  std::map<int, std::pair<std::string, size_t>> places;
  for (const auto& [node, ports] : ports_) {
    if (!is(graph_[node], "Merge", 2)) continue;
    Frame::Variable variable{node, -1, graph_[node].inputs[0], graph_[node].inputs[1]};
    if (is(graph_[variable.initial.node], "NextIteration", 1)) std::swap(variable.initial, variable.next);
    const std::string name = frame_entered_by(variable.initial.node);
    if (name.empty() || !is(graph_[variable.next.node], "NextIteration", 1)) continue;
    places[node] = {name, frames_[name].variables.size()};
    frames_[name].variables.push_back(variable);
  }
  for (const auto& [node, ports] : ports_) {
    if (!is_loop_switch(node) || !places.contains(graph_[node].inputs[0].node)) continue;
    const auto& [name, index] = places[node] = places[graph_[node].inputs[0].node];
    frames_[name].condition = graph_[graph_[node].inputs[1].node].inputs[0];
    frames_[name].variables[index].branch = node;
  }
  for (const auto& [node, ports] : ports_) {
    const int source = is(graph_[node], "Exit", 1) ? graph_[node].inputs[0].node : -1;
    if (!places.contains(source) || !is_loop_switch(source)) continue;
    const auto& [name, index] = places[source];
    exits_[node] = name;
    frames_[name].exits.emplace_back(node, index);
  }
  for (auto& [name, frame] : frames_) {
    if (!frame.exits.empty()) find_entries(name, frame);
  }
}

void Regions::find_entries(const std::string& name, Frame& frame) const {
  Edges pending{frame.condition};
  for (const Frame::Variable& variable : frame.variables) pending.push_back({variable.merge});
  for (std::set<Edge> seen; !pending.empty();) {
    const Edge edge = pending.back();
    pending.pop_back();
    if (!seen.insert(edge).second) continue;
    if (frame_entered_by(edge.node) == name) {
      frame.entries.push_back(edge);
    } else {
      for (const Edge source : graph_.sources_of(edge)) pending.push_back(source);
    }
  }
}

}  // namespace cleave::tensorflow_format
