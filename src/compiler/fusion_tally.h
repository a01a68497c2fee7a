// Counts the fusions that last: a target that lacks a fused operator spells it out again.
#pragma once

#include <map>
#include <unordered_map>

#include "rewrite/rewriter.h"

namespace cleave {

// The rule's name without its verb: "fuse-gelu" counts as "gelu".
std::string_view fusion_name(const Rule& rule);

class FusionTally {
 public:
  void observe(const RewriteEvent& event);

  std::map<std::string, int64_t> counts() const;

 private:
  // Empty for one that was undone.
  std::vector<std::string> fusions_;
  // For the source node at the root of each, its latest fusion.
  std::unordered_map<std::shared_ptr<const Origin>, size_t> latest_;
};

}  // namespace cleave
