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

// Null unless the Conv has one group, and constant float32 weights.
const Tensor* dense_weights(const Node& conv);

Rules batch_norm_rules();
Rules epilogue_rules();
Rules hoisting_rules();
Rules space_to_depth_rules();
Rules prologue_rules();
Rules input_scale_rules();
Rules program_rules();
Rules quantised_kernel_rules();
Rules relative_position_rules();
Rules split_layer_rules();
Rules row_move_rules();
Rules tile_rules(std::shared_ptr<const FullPrecision> reasons);

inline Outcome replace_attributes(const Node& root, Patch& patch, const Attributes& changes) {
  const Node& changed =
      patch.add_node({root.op(), root.inputs(), root.attributes().with(changes), root.output_count()});
  return patch.replace(root, changed.outputs());
}

// Gives the operand a place among a product's inputs, unless it has one, and returns its number in a program. Empty if
// all places are taken.
std::optional<int64_t> add_operand(Values& inputs, Value* operand);

inline bool is_gated(const Node& node) { return node.has(kLinearLayer) && node.input(abi::kGate.values) != nullptr; }

// For a rule on a Mul: linear(x, A) * linear<activation>(x, B)  =>  linear(x, A, gate = B). `linear` is quantised, and
// has its matrix in the inputs `weights` and its gate's in `gate_weights`.
Outcome fuse_quantised_gate(const Node& root, Patch& patch, const OpDef& linear, std::span<const abi::Port> weights,
                            std::span<const abi::Port> gate_weights);

}  // namespace cleave
