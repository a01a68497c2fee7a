// Applies rules until none fires. It owns the order of work, dead nodes, re-inference and the record of what happened.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>

#include "ir/model.h"
#include "rewrite/rule.h"

namespace cleave {

// One rule's verdict on one node that it matched.
struct RewriteEvent {
  const Rule& rule;
  const Node& root;
  // The old nodes that the patch removes; empty for a decline.
  std::span<const Node* const> removed;
  // Counts from 1; 0 for a decline.
  int64_t patch_number;
  std::string_view decline_reason;
};

struct RewriteOptions {
  std::set<std::string, std::less<>> disabled;
  // Nodes for which this holds are neither rewritten nor removed.
  std::function<bool(const Node&)> is_kept;
  // The device that the user has put a node on, or empty. No patch makes one node out of nodes that differ in this.
  std::function<std::string_view(const Node&)> pinned_device;
  // Later patches are not applied. Every prefix gives a whole model, which is what bisection needs.
  int64_t patch_limit = INT64_MAX;
  // Called before a patch is applied, and for each decline.
  std::function<void(const RewriteEvent&)> observe;
};

// What a stage's new nodes may be.
enum class Legality : uint8_t {
  // One operator at the model's opset.
  kWritable,
  // That, or an operator that a later stage can decompose.
  kDecomposable,
  // Lowering, which must happen: anything goes, and `disabled`, `is_kept` and `patch_limit` do not apply.
  kForced,
};

class Rewriter {
 public:
  Rewriter(Model& model, RewriteOptions options) : model_(model), options_(std::move(options)) {}

  // Sweeps the graph and its subgraphs in order, trying the rules in order on each node, until a sweep changes
  // nothing. New nodes are tried at once. Returns whether anything changed.
  bool run(const Rules& rules, Legality legality = Legality::kWritable);

  Model& model() const { return model_; }
  int64_t patch_count() const { return patch_count_; }
  // How often each rule has fired.
  const std::map<std::string, int64_t>& fired() const { return fired_; }

 private:
  class Run;

  Model& model_;
  RewriteOptions options_;
  int64_t patch_count_ = 0;
  std::map<std::string, int64_t> fired_;
};

}  // namespace cleave
