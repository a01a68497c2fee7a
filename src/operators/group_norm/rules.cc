// A GroupNormalization joins a channels-last region.
#include "operators/group_norm/group_norm.h"
#include "targets/cpu/regions.h"

namespace cleave {
namespace {

Outcome lower_group_norm(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  const Attributes& attributes = root.attributes();
  const Attributes settings{{abi::kGroups, attributes.get(attr::kNumGroups)},
                            {attr::kEpsilon, attributes.get(attr::kEpsilon)}};
  return replace_in_region(root, patch, op::GroupNorm, {root.input(1), root.input(2)}, settings);
}

}  // namespace

Rules group_norm_kernel_rules() {
  return {{"lower-group-norm",
           "a GroupNormalization joins a channels-last region",
           {&op::GroupNormalization},
           lower_group_norm,
           RuleKind::kLowering}};
}

}  // namespace cleave
