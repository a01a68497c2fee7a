#include "rewrite/rewriter.h"

#include <algorithm>
#include <unordered_map>

#include "rewrite/pending_change.h"

namespace cleave {
namespace {

// A node costs about this much in the file, so a constant that replaces one may too.
constexpr int64_t kBytesPerNode = 64;
// Shapes, axes and other bookkeeping are never worth declining a rewrite for.
constexpr int64_t kFreeGrowth = 256;

// Rules that undo each other would never stop. No real model comes near this many patches.
int64_t patch_budget(const Graph& graph) {
  int64_t nodes = 0;
  for_each_node(graph, [&](const Node& /*node*/) { ++nodes; });
  return 10'000 + 200 * nodes;
}

// A subgraph may hold a node that could never run, as long as its branch is never taken. Rules trust a node's
// attributes to fit its inputs, so they must not see such a one.
bool cannot_run(const Node& node) {
  const OpDef& op = node.op();
  if (node.graph().parent() == nullptr || !op.domain.empty() || node.output()->has_shape()) return false;
  try {
    Attributes attributes = node.attributes();
    if (op.normalise != nullptr) op.normalise(node, attributes);
    if (op.infer != nullptr) op.infer(node);
    return false;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace

Rules concatenate(std::initializer_list<Rules> families) {
  Rules all;
  for (const Rules& family : families) all.insert(all.end(), family.begin(), family.end());
  return all;
}

class Rewriter::Run {
 public:
  Run(Rewriter& rewriter, const Rules& rules, Legality legality)
      : rewriter_(rewriter),
        options_(rewriter.options_),
        rules_(rules),
        legality_(legality),
        budget_(patch_budget(rewriter.model_.graph())) {}

  int64_t applied() const { return applied_; }

  void sweep(Graph& graph) {
    for (Node* node = graph.first(); node != nullptr;) {
      for (const Subgraph& subgraph : node->subgraphs()) sweep(*subgraph.graph);
      Graph::refresh(*node);
      node = visit(*node);
    }
  }

 private:
  bool is_forced() const { return legality_ == Legality::kForced; }

  const std::vector<const Rule*>& rules_for(const OpDef& op) {
    const auto [entry, is_new] = rules_by_op_.try_emplace(&op);
    if (!is_new) return entry->second;
    for (const Rule& rule : rules_) {
      if (!is_forced() && options_.disabled.contains(rule.name)) continue;
      const bool is_for_all = rule.roots.empty() && !op.has(kOpaque);
      if (is_for_all || std::ranges::count(rule.roots, &op) > 0) entry->second.push_back(&rule);
    }
    return entry->second;
  }

  // Returns the node to visit next.
  Node* visit(Node& node) {
    if (!is_forced() && rewriter_.patch_count_ >= options_.patch_limit) return node.next();
    if (cannot_run(node)) return node.next();
    for (const Rule* rule : rules_for(node.op())) {
      try {
        if (const std::optional<Node*> resume = attempt(*rule, node)) return *resume;
      } catch (const InternalError& error) {
        bug("rule {}, at {}: {}", rule->name, node.describe(), error.what());
      }
    }
    return node.next();
  }

  Outcome outcome_of(const Rule& rule, const Rule::Apply& apply, const Node& node, Patch& patch) const {
    try {
      return apply(node, patch);
    } catch (const Decline& decline) {
      return {Outcome::kDeclined, decline.what()};
    } catch (const EnvironmentError&) {
      throw;
    } catch (const Error& error) {
      const std::string advice = is_forced() ? "" : format("\nIf the model is valid, give --disable {}", rule.name);
      fail("rule {}, at {}: {}{}", rule.name, node.describe(), error.what(), advice);
    }
  }

  std::optional<Node*> attempt(const Rule& rule, Node& node) {
    std::optional<Patch> patch(std::in_place, node);
    Outcome outcome = outcome_of(rule, rule.apply, node, *patch);
    if (outcome.kind != Outcome::kRewritten && rule.fallback) {
      outcome = outcome_of(rule, rule.fallback, node, patch.emplace(node));
    }
    if (outcome.kind == Outcome::kDeclined) report({rule, node, {}, 0, outcome.reason});
    if (outcome.kind != Outcome::kRewritten) return std::nullopt;

    PendingChange change(*patch);
    if (const std::string reason = objection(rule, node, change); !reason.empty()) {
      report({rule, node, {}, 0, reason});
      return std::nullopt;
    }
    if (++applied_ > budget_) bug("the rules do not come to an end");
    if (!is_forced()) ++rewriter_.patch_count_;
    ++rewriter_.fired_[std::string(rule.name)];
    if (options_.observe) report({rule, node, change.removed(), std::max<int64_t>(rewriter_.patch_count_, 1), ""});
    return change.apply();
  }

  std::string objection(const Rule& rule, const Node& root, const PendingChange& change) const {
    if (std::string obstacle = change.obstacle(); !obstacle.empty() || is_forced()) return obstacle;

    std::vector<const Node*> affected = change.removed();
    const int64_t allowance = kFreeGrowth + kBytesPerNode * std::ssize(affected);
    if (!rule.may_grow_file && change.growth() > allowance) {
      return format("it would grow the file by {} bytes", change.growth());
    }
    affected.push_back(&root);
    for (const Node* node : affected) {
      if (options_.is_kept && options_.is_kept(*node)) return format("{} is kept by --keep", node->describe());
      const bool may_join = options_.pinned_device && !change.added().empty();
      if (may_join && options_.pinned_device(*node) != options_.pinned_device(root)) {
        return format("--place puts {} on another device", node->describe());
      }
    }
    const Model& model = rewriter_.model_;
    for (const Node* node : change.added()) {
      if (model.schemas == nullptr || node->has(kOpaque)) continue;
      if (legality_ == Legality::kDecomposable && node->op().decompose != nullptr) continue;
      if (std::string reason = model.schemas->why_unwritable(*node, model.opset); !reason.empty()) return reason;
    }
    return "";
  }

  void report(const RewriteEvent& event) const {
    if (options_.observe) options_.observe(event);
  }

  Rewriter& rewriter_;
  const RewriteOptions& options_;
  const Rules& rules_;
  Legality legality_;
  int64_t budget_;
  int64_t applied_ = 0;
  std::unordered_map<const OpDef*, std::vector<const Rule*>> rules_by_op_;
};

bool Rewriter::run(const Rules& rules, Legality legality) {
  Run run(*this, rules, legality);
  for (int64_t before = -1; before != run.applied();) {
    before = run.applied();
    run.sweep(model_.graph());
  }
  return run.applied() > 0;
}

}  // namespace cleave
