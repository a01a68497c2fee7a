// Counts the fusions that last: a target that lacks a fused operator spells it out again.
#pragma once

#include <map>
#include <unordered_map>

#include "rewrite/rewriter.h"

namespace cleave {

class FusionTally {
 public:
  void observe(const RewriteEvent& event);

  // By the names of the rules, without their verb: "fuse-gelu" counts as "gelu".
  std::map<std::string, int64_t> counts() const;

 private:
  // Empty for one that was undone.
  std::vector<std::string> fusions_;
  // For the source node at the root of each, its latest fusion.
  std::unordered_map<std::shared_ptr<const Origin>, size_t> latest_;
};

}  // namespace cleave
