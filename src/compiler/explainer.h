// Collects, for --explain, what the rules did and declined to do.
#pragma once

#include <map>

#include "cleave/compile.h"
#include "rewrite/rewriter.h"

namespace cleave {

class Explainer {
 public:
  // Each topic is a rule's name, or part of a node's. Throws UsageError for one that is neither.
  Explainer(std::vector<std::string> topics, const Rules& rules, const Graph& graph);

  void observe(const RewriteEvent& event);
  // In order of first appearance: each rewrite, and the last reason of each rule that never fired on a node.
  std::vector<Explanation> explanations() const;

 private:
  std::vector<std::string> topics_;
  std::vector<bool> is_rule_;
  std::vector<bool> was_seen_;
  std::vector<Explanation> explanations_;
  std::map<std::pair<std::string, std::string>, size_t> places_;
};

}  // namespace cleave
