#include "compiler/fusion_tally.h"

#include <algorithm>
#include <array>

namespace cleave {
namespace {

constexpr std::array kRulesThatSpellOut{"decompose", "spell-out-for-htp", "respell-gelu"};

// The fusions that need a layer of their own in an IR, with its type.
constexpr auto kLayersOfFusions =
    std::to_array<std::pair<const char*, const char*>>({{"attention", "ScaledDotProductAttention"},
                                                        {"group-norm", "GroupNormalization"},
                                                        {"rms-norm", "RMS"},
                                                        {"rotary", "RoPE"}});

}  // namespace

void FusionTally::observe(const RewriteEvent& event) {
  constexpr std::string_view kPrefix = "fuse-";
  if (event.patch_number == 0) return;
  const Origins& origins = event.root.origins();
  if (event.rule.name.starts_with(kPrefix)) {
    if (!origins.empty()) latest_[origins.front()] = fusions_.size();
    fusions_.emplace_back(event.rule.name.substr(kPrefix.size()));
  } else if (std::ranges::count(kRulesThatSpellOut, event.rule.name) > 0 && !origins.empty() &&
             latest_.contains(origins.front())) {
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

std::map<std::string, int64_t> FusionTally::counts_in_ir(const std::map<std::string, int64_t>& layers) const {
  std::map<std::string, int64_t> fusions = counts();
  for (const auto& [fusion, layer] : kLayersOfFusions) {
    if (fusions.contains(fusion) && layers.contains(layer)) {
      fusions[fusion] = std::min(fusions[fusion], layers.at(layer));
    } else {
      fusions.erase(fusion);
    }
  }
  return fusions;
}

}  // namespace cleave
