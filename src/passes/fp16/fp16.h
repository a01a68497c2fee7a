// `--precision fp16`: converts what measurement and meaning allow.
#pragma once

#include <functional>
#include <memory>
#include <unordered_set>

#include "cleave/compile.h"
#include "passes/fp16/ranges.h"
#include "rewrite/rewriter.h"

namespace cleave {

struct Fp16Plan {
  // The nodes that are yet to be converted.
  std::unordered_set<const Node*> nodes;
  // Those that stay in fp32, each with its reason.
  std::vector<KeptInFp32> kept;
};

// For a meter that has run on the samples. `keeps_fp32` may be null.
Fp16Plan plan_fp16(const Model& model, const RangeMeter& meter, const std::function<bool(const Node&)>& keeps_fp32);

// Converts the plan's nodes. Inputs and outputs keep their types.
Rule use_fp16_rule(std::shared_ptr<Fp16Plan> plan);

// Makes each node of this type compute in fp32 and round its results, as a GPU's kernels do. ONNX Runtime's CPU
// provider would widen whole chains, and so hide an overflow.
void round_after_each_node(Rewriter& rewriter, DType type);

}  // namespace cleave
