// A GroupNormalization, or an InstanceNormalization as one with a group for each channel, joins a channels-last region.
#include "operators/group_norm/group_norm.h"
#include "targets/cpu/regions.h"

namespace cleave {
namespace {

Outcome lower_group_norm(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  if (product(root.input(0)->shape()) == 0) return decline("the input is empty");
  const Dim groups = root.is(op::InstanceNormalization) ? root.input(0)->dim(1) : Dim(root.get(attr::kNumGroups));
  if (groups.constant().value_or(0) < 1) return decline("the number of channels is not fixed");
  const Attributes settings{{abi::kGroups, groups.value()}, {attr::kEpsilon, root.get(attr::kEpsilon)}};
  return replace_in_region(root, patch, op::GroupNorm, {root.input(1), root.input(2)}, settings);
}

}  // namespace

Rules group_norm_kernel_rules() {
  return {{"lower-group-norm",
           "a group or instance normalisation joins a channels-last region",
           {&op::GroupNormalization, &op::InstanceNormalization},
           lower_group_norm,
           RuleKind::kLowering}};
}

}  // namespace cleave
