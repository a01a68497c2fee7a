// The target's rules that concern several operators, a family to a file. An operator's own are in its folder.
#pragma once

#include <memory>

#include "analysis/operands.h"
#include "operators/convolution/convolution.h"
#include "operators/linear/linear.h"
#include "ops/stored/definition.h"
#include "ops/stored/epilogue.h"
#include "rewrite/rule.h"
#include "targets/cpu/full_precision.h"
#include "targets/layout/layout.h"

namespace cleave {

Rules batch_norm_rules();
Rules epilogue_rules();
Rules prologue_rules();
Rules input_scale_rules();
Rules program_rules();
Rules quantised_kernel_rules();
Rules blocked_product_rules();
Rules tile_rules(std::shared_ptr<const FullPrecision> reasons);

inline Outcome replace_attributes(const Node& root, Patch& patch, const Attributes& changes) {
  const Node& changed =
      patch.add_node({root.op(), root.inputs(), root.attributes().with(changes), root.output_count()});
  return patch.replace(root, changed.outputs());
}

inline bool is_gated(const Node& node) {
  return is_one_of(node, {&op::Linear, &op::LinearInt16, &op::LinearInt8, &op::LinearInt4, &op::LinearBlocked}) &&
         node.input(abi::kGate.values) != nullptr;
}

}  // namespace cleave
