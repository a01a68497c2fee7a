#include "compiler/fusion_tally.h"

namespace cleave {

std::string_view fusion_name(const Rule& rule) { return rule.name.substr(rule.name.find('-') + 1); }

void FusionTally::observe(const RewriteEvent& event) {
  if (event.patch_number == 0) return;
  const Rule& rule = event.rule;
  const Origins& origins = event.root.origins();
  if (rule.kind == RuleKind::kFusion) {
    if (!origins.empty()) latest_[origins.front()] = fusions_.size();
    fusions_.emplace_back(fusion_name(rule));
  } else if (rule.kind == RuleKind::kDecomposition && !origins.empty() && latest_.contains(origins.front())) {
    fusions_[latest_.at(origins.front())].clear();
  }
}

std::map<std::string, int64_t> FusionTally::counts() const {
  std::map<std::string, int64_t> counts;
  for (const std::string& fusion : fusions_) {
    if (!fusion.empty()) ++counts[fusion];
  }
  return counts;
}

}  // namespace cleave
