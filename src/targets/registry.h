// The list of targets, and all that is derived from it.
#pragma once

#include <span>

#include "targets/target.h"

namespace cleave {

// The first is the default.
std::span<const TargetDef* const> all_targets();

const TargetDef& target_def(Target target);
// The target that `split` uses for such a device. One that has no target of its own gets standard operators.
const TargetDef& target_for(Device::Kind device);

// Throws UsageError, which names the targets that take the precision, unless this one does.
const PrecisionDef& precision_def(const TargetDef& target, Precision precision);

// Some target's precision of this name, as a result records it. Null if there is none.
const PrecisionDef* precision_named(std::string_view name);

// The stages that --print-after can name, in order.
std::vector<std::string> stage_names(const TargetDef& target, Precision precision, Executor& executor);

// Every rule of every target, once, in the order in which they are first tried. They serve to be listed, and to be
// tested one at a time: a rule that reads an analysis finds it empty.
Rules all_rules(Executor& executor);

// Whether the target cannot do without the rule, so that it cannot be disabled.
bool is_required_rule(const TargetDef& target, std::string_view rule, Executor& executor);

}  // namespace cleave
