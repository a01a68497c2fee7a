#include "formats/tensorflow/effects.h"

#include <algorithm>
#include <optional>
#include <set>

#include "formats/common/names.h"
#include "formats/tensorflow/interface.h"
#include "formats/tensorflow/scope.h"

namespace cleave::tensorflow_format {
namespace {

constexpr int kNone = -1;

// The variable is then its first input.
bool is_write(std::string_view op) {
  if (op.starts_with("Resource")) op.remove_prefix(std::string_view("Resource").size());
  return op.starts_with("Assign") || op.starts_with("Apply") || op.starts_with("SparseApply") ||
         (op.starts_with("Scatter") && !is_among(op, "ScatterNd ScatterNdNonAliasingAdd")) ||
         is_among(op, "StridedSliceAssign CountUpTo");
}

bool enters_region(std::string_view op) { return is_among(op, "Switch RefSwitch Enter RefEnter"); }

std::vector<std::string> functions_of(const NodeDef& node) {
  std::vector<std::string> names;
  for (const char* key : {"f", "then_branch", "else_branch", "cond", "body"}) {
    if (node.has(key)) names.push_back(node.function(key));
  }
  std::ranges::copy(node.functions("branches"), std::back_inserter(names));
  return names;
}

// Whether a function that the node runs writes a variable, at any depth.
bool runs_a_write(const NodeDef& node, const GraphDef& definition) {
  std::set<std::string> seen;
  for (std::vector<std::string> pending = functions_of(node); !pending.empty();) {
    const std::string name = std::move(pending.back());
    pending.pop_back();
    const FunctionDef* function = seen.insert(name).second ? definition.find_function(name) : nullptr;
    if (function == nullptr) continue;
    for (const NodeDef& inner : function->nodes) {
      if (is_write(inner.op)) return true;
      pending.push_back(inner.op);
      std::ranges::move(functions_of(inner), std::back_inserter(pending));
    }
  }
  return false;
}

bool hides_a_write(const Operation& operation, const GraphDef& definition) {
  return is_among(operation.op, "If Case While") && runs_a_write(*operation.definition, definition);
}

std::string why_not_followed(const Operation& write) {
  return format("\"{}\" writes a variable in a branch or a loop, which is not supported", write.name);
}

class Tracer {
 public:
  Tracer(FlatGraph& graph, const GraphDef& definition, const Edges& outputs)
      : graph_(graph), definition_(definition), outputs_(outputs), nesting_(graph.size()) {
    order_nodes();
    for (const int node : order_) nesting_[node] = nesting_of(node);
  }

  Effects trace() {
    find_writes();
    if (!writes_.empty()) find_reads();
    for (const auto& [variable, writes] : writes_) rewire(variable, writes);
    find_states();
    refuse_what_awaits_hidden_writes();
    find_assertions();
    return std::move(effects_);
  }

 private:
  // An input that is a variable, or a handle to one.
  struct Read {
    int node;
    size_t index;
    // The outermost node by which it enters a branch or a loop of TensorFlow 1.
    int entry;
  };

  std::vector<int> predecessors(int node) const {
    if (graph_[node].op == kCutOp) return {};
    std::vector<int> nodes = graph_[node].controls;
    for (const Edge input : graph_[node].inputs) nodes.push_back(input.node);
    return nodes;
  }

  // The nodes that run, each after those that it waits for. The edges that close loops do not count.
  void order_nodes() {
    std::vector<bool> is_seen(graph_.size());
    std::vector<int> roots;
    for (const Edge output : outputs_) roots.push_back(output.node);
    for (size_t next = 0; next < roots.size(); ++next) {
      for (std::vector<std::pair<int, bool>> stack{{roots[next], false}}; !stack.empty();) {
        const auto [node, is_open] = stack.back();
        stack.pop_back();
        if (is_open) order_.push_back(node);
        if (is_seen[node]) continue;
        is_seen[node] = true;
        stack.emplace_back(node, true);
        for (const int earlier : predecessors(node)) {
          if (graph_[earlier].op.ends_with("NextIteration")) {
            roots.push_back(earlier);
          } else {
            stack.emplace_back(earlier, false);
          }
        }
      }
    }
  }

  // How many branches and loops of TensorFlow 1 a node lies in.
  int nesting_of(int node) const {
    int depth = 0;
    bool steers_loop = false;
    for (const int earlier : predecessors(node)) {
      depth = std::max(depth, nesting_[earlier]);
      steers_loop |= is_among(graph_[earlier].op, "LoopCond NextIteration RefNextIteration");
    }
    if (steers_loop) return depth;
    if (enters_region(graph_[node].op)) return depth + 1;
    return is_among(graph_[node].op, "Merge RefMerge Exit RefExit") ? std::max(depth - 1, 0) : depth;
  }

  // The variable that an edge refers to, and the entry on its way. Two nodes with one shared name are one variable.
  std::pair<int, int> variable_behind(Edge edge) {
    int entry = kNone;
    for (int steps = 0; steps <= graph_.size(); ++steps) {
      const Operation& operation = graph_[edge.node];
      if (is_variable(operation.op))
        return {variables_.try_emplace(identity_of(operation), edge.node).first->second, entry};
      if (enters_region(operation.op)) entry = edge.node;
      const bool passes_first =
          entry == edge.node || is_write(operation.op) || is_among(operation.op, "Identity RefIdentity");
      const size_t index = passes_first ? 0 : edge.port;
      if ((!passes_first && operation.op != "IdentityN") || index >= operation.inputs.size()) break;
      edge = operation.inputs[index];
    }
    return {kNone, kNone};
  }

  void find_writes() {
    for (const int node : order_) {
      const Operation& operation = graph_[node];
      if (hides_a_write(operation, definition_)) hidden_writes_[node] = kNone;
      if (!is_write(operation.op) || operation.inputs.empty()) continue;
      const int variable = variable_behind(operation.inputs.front()).first;
      if (variable == kNone || nesting_[node] > 0) {
        hidden_writes_[node] = variable;
      } else {
        writes_[variable].push_back(node);
      }
    }
  }

  void find_reads() {
    for (const int node : order_) {
      for (size_t index = 0; graph_[node].op != kCutOp && index < graph_[node].inputs.size(); ++index) {
        const auto [variable, entry] = variable_behind(graph_[node].inputs[index]);
        if (writes_.contains(variable)) reads_[variable].push_back({node, index, entry});
      }
    }
  }

  // Writes that no edge orders race in TensorFlow, so any order of them is right.
  void rewire(int variable, const std::vector<int>& writes) {
    // How many of the writes have happened when each node runs, and when it has run.
    std::vector<size_t> before(graph_.size());
    std::vector<size_t> after(graph_.size());
    size_t count = 0;
    for (const int node : order_) {
      for (const int earlier : predecessors(node)) before[node] = std::max(before[node], after[earlier]);
      const bool is_next_write = count < writes.size() && node == writes[count];
      if (is_next_write) before[node] = count++;
      after[node] = is_next_write ? count : before[node];
    }
    for (const auto [node, index, entry] : reads_[variable]) {
      if (entry == kNone) {
        graph_.set_input(node, index, {before[node] == 0 ? variable : writes[before[node] - 1]});
      } else if (before[node] != before[entry]) {
        effects_.refusals[&graph_[node]] =
            format("it reads what \"{}\" wrote from inside a branch or a loop", graph_[writes[before[node] - 1]].name);
      }
    }
    // A plain assignment does not depend on the old value.
    for (const int write : writes) {
      if (is_among(graph_[write].op, "Assign AssignVariableOp") && graph_[write].inputs.size() == 2) {
        graph_.set_input(write, 0, graph_[write].inputs[1]);
      }
    }
  }

  // The next value of one variable may depend on another.
  void find_states() {
    for (bool has_grown = true; std::exchange(has_grown, false);) {
      needed_ = graph_.reachable_from(effects_.roots_with(outputs_), is_cut);
      for (const auto& [variable, writes] : writes_) {
        if (!needed_.contains(variable) ||
            std::ranges::count(effects_.states, variable, &Effects::State::variable) > 0) {
          continue;
        }
        effects_.states.push_back({variable, {writes.back()}});
        has_grown = true;
      }
    }
    std::ranges::sort(effects_.states, {}, &Effects::State::variable);
  }

  // Only the nearest nodes that are needed are refused. If they lie in a branch that is never taken, nothing is lost.
  void refuse_what_awaits_hidden_writes() {
    std::vector<int> awaited(graph_.size(), kNone);
    for (const int node : order_) {
      for (const int earlier : predecessors(node)) awaited[node] = std::max(awaited[node], awaited[earlier]);
      const auto hidden = hidden_writes_.find(node);
      // The branches of an If or a Case that is needed are looked at when they are translated.
      const bool is_seen_later = needed_.contains(node) && is_among(graph_[node].op, "If Case");
      if (hidden != hidden_writes_.end() && !is_seen_later &&
          (hidden->second == kNone || needed_.contains(hidden->second))) {
        awaited[node] = node;
      }
      if (awaited[node] == kNone || !needed_.contains(node)) continue;
      effects_.refusals[&graph_[node]] = why_not_followed(graph_[std::exchange(awaited[node], kNone)]);
    }
  }

  // tf.Assert may wrap itself in a conditional on its own condition, which is named AssertGuard.
  std::optional<Edge> asserted_by(int node) const {
    const Operation& operation = graph_[node];
    if (operation.inputs.empty()) return std::nullopt;
    const bool is_guard = operation.name.find("AssertGuard") != std::string::npos;
    if (nesting_[node] == 0 && (operation.op == "Assert" || (is_guard && operation.op == "If"))) {
      return operation.inputs.front();
    }
    if (nesting_[node] != 1 || !is_guard || operation.op != "Assert") return std::nullopt;
    const Operation& gate = graph_[graph_.behind_identities(operation.inputs.front()).node];
    return gate.op == "Switch" && !gate.inputs.empty() ? std::optional(gate.inputs.front()) : std::nullopt;
  }

  // An assertion is left out if it is about a part of the graph that the user has cut off.
  void find_assertions() {
    std::vector<bool> is_foreign(graph_.size());
    for (const int node : order_) {
      const Operation& operation = graph_[node];
      const bool is_source = is_placeholder(operation.op) || is_cut(operation) || is_variable(operation.op);
      is_foreign[node] = !needed_.contains(node) &&
                         (is_source || !is_translatable(operation.op) ||
                          std::ranges::any_of(operation.inputs, [&](Edge input) { return is_foreign[input.node]; }));
      const std::optional<Edge> condition = asserted_by(node);
      if (condition && !is_foreign[condition->node]) effects_.assertions.push_back({node, *condition});
    }
  }

  FlatGraph& graph_;
  const GraphDef& definition_;
  const Edges& outputs_;
  std::vector<int> order_;
  std::vector<int> nesting_;
  std::map<std::string, int> variables_;
  // By variable, in order.
  std::map<int, std::vector<int>> writes_;
  std::map<int, std::vector<Read>> reads_;
  // Those in branches and loops, each with its variable where that is known.
  std::map<int, int> hidden_writes_;
  std::map<int, std::vector<int>> needed_;
  Effects effects_;
};

}  // namespace

Edges Effects::roots_with(Edges outputs) const {
  for (const State& state : states) outputs.push_back(state.next);
  for (const Assertion& assertion : assertions) outputs.push_back(assertion.condition);
  return outputs;
}

Effects trace_effects(FlatGraph& graph, const GraphDef& definition, const Edges& outputs) {
  return Tracer(graph, definition, outputs).trace();
}

void refuse_writes(const FlatGraph& function, const GraphDef& definition) {
  for (int node = 0; node < function.size(); ++node) {
    if (is_write(function[node].op) || hides_a_write(function[node], definition)) {
      fail("{}", why_not_followed(function[node]));
    }
  }
}

}  // namespace cleave::tensorflow_format
