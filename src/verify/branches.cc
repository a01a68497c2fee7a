#include "verify/branches.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "base/output.h"
#include "formats/onnx/onnx.h"
#include "ir/model.h"
#include "ops/ops.h"
#include "ops/queries.h"
#include "runtime/profile.h"
#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

constexpr std::string_view kMark = "cleave.branch.";

bool is_ruled_out(const Node& owner, const Subgraph& branch) {
  const std::optional<Ints> condition = owner.is(op::If) ? known_ints(owner.input(0)) : std::nullopt;
  return condition && condition->size() == 1 && (condition->front() != 0) != (branch.name == "then_branch");
}

void collect_branches(const Graph& graph, std::vector<const Subgraph*>& branches) {
  for (const Node& node : graph) {
    if (!node.is(op::If) && !node.is(op::Loop) && !node.is(op::Scan)) continue;
    for (const Subgraph& branch : node.subgraphs()) {
      if (branch.graph->size() == 0 || is_ruled_out(node, branch)) continue;
      branches.push_back(&branch);
      collect_branches(*branch.graph, branches);
    }
  }
}

class GraphMatcher {
 public:
  bool match(const Graph& first, const Graph& second) {
    if (first.size() != second.size() || !pair_up(first.inputs(), second.inputs())) return false;
    const Node* twin = second.first();
    for (const Node& node : first) {
      if (!match(node, *twin)) return false;
      twin = twin->next();
    }
    return match(first.outputs(), second.outputs());
  }

 private:
  bool match(const Node& first, const Node& second) {
    const auto have_same_graph = [&](const Subgraph& a, const Subgraph& b) { return match(*a.graph, *b.graph); };
    return first.is(second.op()) && first.attributes() == second.attributes() &&
           match(first.inputs(), second.inputs()) &&
           std::ranges::equal(first.subgraphs(), second.subgraphs(), have_same_graph) &&
           pair_up(first.outputs(), second.outputs());
  }

  bool match(const Values& first, const Values& second) const {
    return std::ranges::equal(first, second, [&](const Value* a, const Value* b) {
      if (a == nullptr || b == nullptr) return a == b;
      if (a->constant() != nullptr) return b->constant() != nullptr && *a->constant() == *b->constant();
      return twins_.contains(a) ? twins_.at(a) == b : a->label() == b->label();
    });
  }

  bool pair_up(const Values& first, const Values& second) {
    if (first.size() != second.size()) return false;
    for (size_t i = 0; i < first.size(); ++i) twins_[first[i]] = second[i];
    return true;
  }

  std::unordered_map<const Value*, const Value*> twins_;
};

void name_nodes_after_their_branches(const Graph& graph) {
  for_each_node(graph, [](Node& node) { Graph::set_origins(node, {std::make_shared<Origin>("node")}); });
  const std::vector<const Subgraph*> branches = branches_of(graph);
  for (size_t i = 0; i < branches.size(); ++i) {
    const auto origin = std::make_shared<Origin>(format("{}{}.", kMark, i));
    for (Node& node : *branches[i]->graph) Graph::set_origins(node, {origin});
  }
}

BranchSet branches_named_by(const std::set<std::string>& nodes) {
  BranchSet branches;
  for (const std::string& name : nodes) {
    const size_t at = name.find(kMark);
    if (at == std::string::npos) continue;
    size_t index = 0;
    std::from_chars(name.data() + at + kMark.size(), name.data() + name.size(), index);
    branches.insert(index);
  }
  return branches;
}

}  // namespace

std::vector<const Subgraph*> branches_of(const Graph& graph) {
  std::vector<const Subgraph*> branches;
  collect_branches(graph, branches);
  return branches;
}

std::string describe(const Subgraph& branch) {
  return format("the {} of {}", branch.name, branch.graph->owner()->describe());
}

bool are_identical(const Graph& first, const Graph& second) { return GraphMatcher().match(first, second); }

std::vector<BranchSet> trace_branches(Model& model, SessionOptions options, const std::vector<Feed>& feeds) {
  name_nodes_after_their_branches(model.graph());
  Rewriter rewriter(model, {});
  decompose_unwritable_nodes(rewriter);
  const TemporaryFolder folder;
  onnx_format::write_file(model, folder.file("traced.onnx"));
  options.profile_prefix = folder.file("trace");
  RuntimeSession session = RuntimeSession::open_file(folder.file("traced.onnx"), options);
  for (const Feed& feed : feeds) session.run_values(feed);

  std::vector<BranchSet> taken;
  for (const auto& nodes : nodes_of_each_run(session.finish_profile())) taken.push_back(branches_named_by(nodes));
  // The profiler stops at a million events.
  taken.resize(feeds.size());
  return taken;
}

}  // namespace cleave
