// The target's rules, a family to a file, and what they share.
#pragma once

#include <memory>

#include "ops/cpu_ops.h"
#include "ops/cpu_parts.h"
#include "rewrite/rule.h"
#include "targets/cpu/full_precision.h"
#include "targets/layout/layout.h"

namespace cleave {

Rules linear_rules();
Rules matmul_rules();
Rules image_rules();
Rules batch_norm_rules();
Rules epilogue_rules();
Rules prologue_rules();
Rules transformer_rules();
Rules residual_norm_rules();
Rules tile_rules(std::shared_ptr<const FullPrecision> reasons);

// The node's inputs with one set, and any gap before it left out.
Values inputs_with(const Node& node, size_t index, Value* value);
bool has_activation(const Node& node);

}  // namespace cleave
