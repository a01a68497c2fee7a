// `--precision fp16`: converts what measurement and meaning allow.
#pragma once

#include <memory>
#include <unordered_set>

#include "cleave/compile.h"
#include "passes/fp16/needs.h"
#include "rewrite/rewriter.h"

namespace cleave {

struct Fp16Plan {
  // The nodes that are yet to be converted.
  std::unordered_set<const Node*> nodes;
  // Layers that compute in fp32, whose weights are yet to be stored in fp16.
  std::unordered_set<const Node*> narrow_weights;
  // Those that stay in fp32, each with its reason.
  std::vector<KeptInFp32> kept;
};

// `reasons` has the nodes that must stay in fp32.
Fp16Plan plan_fp16(const Graph& graph, Reasons reasons);

// Converts the plan's nodes. Inputs and outputs keep their types.
Rule use_fp16_rule(std::shared_ptr<Fp16Plan> plan);

Rule store_weights_in_fp16_rule(std::shared_ptr<Fp16Plan> plan);

// Makes each node of this type compute in fp32 and round its results, as a GPU's kernels do. ONNX Runtime's CPU
// provider would widen whole chains, and so hide an overflow.
void round_after_each_node(Rewriter& rewriter, DType type);

}  // namespace cleave
