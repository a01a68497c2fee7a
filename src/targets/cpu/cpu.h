// The `cpu` target: maps what our kernels run faster onto `ai.cleave` operators.
#pragma once

#include "rewrite/rewriter.h"

namespace cleave {

// The oldest opset that this target writes, unless a node cannot be raised to it.
inline constexpr int kOldestCpuOpset = 18;

inline constexpr std::string_view kAllowTilesRule = "allow-tiles";

// The target's own rules, for listing them.
Rules cpu_rules();

// For a lowered graph. They change more than rounding, and are for `--precision fast` alone.
Rules int16_rules(const std::function<bool(const Node&)>& keeps_fp32 = nullptr);

// For a canonical, fused graph. `cleanup` is the folding and canonical rules.
void lower_to_cpu(Rewriter& rewriter, const Rules& cleanup);

}  // namespace cleave
